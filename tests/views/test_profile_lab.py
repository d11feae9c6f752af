"""The profile and diff views in real JupyterLab."""

import json
import re

import pytest

from support import require

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")

SET_UP = """%load_ext tensor_workbench
import time, tensor_workbench as wb
w = wb.ones(32, 32, requires_grad=True)
(w @ w).tanh().sum().backward()"""
PROFILE = """%%magic_trace --as before
loss = (w @ w).tanh().sum()
time.sleep(0.5)
loss.backward()"""
DIFF = """with wb.magic_trace() as after:
    (w @ w).tanh().sum().backward()
wb.diff(before, after)"""
PAINTED = "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"


def test_a_profile_can_be_explored(lab):
    lab.run("profile.ipynb", [SET_UP, PROFILE, DIFF])
    expect(lab.viewer("faster").locator("tbody tr").first).to_contain_text("time.sleep(0.5)")
    view = lab.current.locator(".tensor-workbench").first
    expect(view).to_contain_text("went to time.sleep(0.5)")
    expect(view).to_contain_text("Source: the built-in recorder")
    assert [canvas.evaluate(PAINTED) for canvas in view.locator("canvas").all()] == [True] * 3

    flame, shown, status = view.locator(".flame"), view.locator(".range"), view.locator(".status")
    flame.click(position={"x": flame.bounding_box()["width"] / 2, "y": 28})
    expect(status).to_contain_text("time.sleep(0.5)")
    lab.page.keyboard.press("w")
    expect(shown).to_contain_text("from")
    for target in (flame, view.locator(".minimap")):
        before = shown.inner_text()
        target.drag_to(target, source_position={"x": 300, "y": 10}, target_position={"x": 200, "y": 10})
        expect(shown).not_to_have_text(before)
    view.get_by_role("button", name="Show everything").click()
    expect(shown).not_to_contain_text("from")

    view.get_by_label("Search spans").press_sequentially("TanhBack\n")
    expect(view.locator(".found")).to_contain_text("1 bar,")
    expect(status).to_contain_text("TanhBackward")
    status.get_by_role("button").click()
    lab.wait_for_selected_code("loss = (w @ w).tanh().sum()")
    view.get_by_role("tab", name="Dispatch").click()
    expect(view.locator(".row[aria-selected=true]:visible")).to_contain_text("TanhBackward")
    view.get_by_role("tab", name="Profile").click()

    line = view.locator(".source tr", has_text="loss = ")
    expect(line).to_have_attribute("title", re.compile(r"[1-9][\d.]* .s backward"))
    expect(line).to_contain_text("kB")
    view.get_by_role("button", name="Kernels").click()
    table = view.locator("table", has_text="GFLOP/s")
    table.get_by_role("button", name="Calls").click()
    expect(table.locator("tbody tr").first).to_contain_text("matmul")


def test_names_in_a_file_stay_text(lab):
    name = "<img src=x onerror='window.spoiled=1'>"
    records = [{"ph": "X", "name": name, "cat": name, "ts": 0, "dur": 5, "tid": name}]
    (lab.root / "markup.json").write_text(json.dumps(records))
    lab.run("markup.ipynb", ["import tensor_workbench as wb\nwb.load_trace('markup.json')"])
    view = lab.viewer("1 span in 1 lane")
    view.locator(".flame").click(position={"x": 100, "y": 48})
    for part in (".status", ".tip", "td.name"):
        expect(view.locator(part)).to_contain_text(name)
    assert view.locator("img").count() == 0 and lab.page.evaluate("window.spoiled") is None


def test_real_pytorch_in_the_same_view(lab):
    require("torch")
    set_up = "%load_ext tensor_workbench\nimport torch\nw = torch.ones(256, 256, requires_grad=True)"
    lab.run("torch.ipynb", [set_up, "%%magic_trace\ny = w @ w\ny.sum().backward()"])
    view = lab.viewer("went to")
    expect(view).to_contain_text("torch.profiler")
    view.get_by_label("Search spans").press_sequentially("MmBackward\n")
    view.locator(".status").get_by_role("button").click()
    lab.wait_for_selected_code("y = w @ w")


def test_deep_lanes_fold_until_all_are_in_sight(lab):
    spans = [{"name": f"f{n}", "ts": n, "dur": 99 - 2 * n, "tid": thread} for thread in range(3) for n in range(20)]
    (lab.root / "lanes.trace.json").write_text(json.dumps([span | {"ph": "X"} for span in spans]))
    lab.command("docmanager:open", path="lanes.trace.json")
    view, overflow = lab.viewer("in 3 lanes"), "element => element.scrollHeight - element.clientHeight"
    timeline = view.get_by_label("Timeline")
    assert timeline.evaluate(overflow) == 0
    view.locator(".flame").click(position={"x": 30, "y": 30})
    assert timeline.evaluate(overflow) > 0
    view.locator(".flame").click(position={"x": 30, "y": 30})
    assert timeline.evaluate(overflow) == 0
    view.get_by_label("Search spans").press_sequentially("f19\n")
    expect(view.locator(".status")).to_contain_text("f19")
    assert timeline.evaluate(overflow) > 0
