"""The views in real JupyterLab, and in pages with no server behind them."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter

from support import require
from tensor_workbench._traces.trace import Trace
from views import samples

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")

NO_KERNEL = {"shouldStart": False, "canStart": False}
SET_UP = "%load_ext tensor_workbench\nimport tensor_workbench as wb\nx = wb.ones(4, requires_grad=True)"


def selected(viewer):
    return viewer.locator(".row[aria-selected=true]:visible")


def open_offline(browser, file):
    page = browser.new_page(offline=True)
    page.goto(file.as_uri(), wait_until="domcontentloaded")
    return page


def test_tour(lab, browser):
    lab.run("01-tour.ipynb")
    expect(lab.current).to_contain_text(re.compile(r"Held-out accuracy: (9[5-9]|100)\."))
    expect(lab.current.locator(".js-plotly-plot")).to_have_count(1)
    expect(lab.current.locator(".tensor-workbench-card").first.locator("canvas")).to_have_count(7)

    step = lab.current.locator(".jp-CodeCell", has_text="batch = train[:64]").locator(".tensor-workbench")
    line = step.get_by_role("treeitem").filter(has_text="loss = F.cross_entropy(logits, y)").first
    step.get_by_role("button", name="Collapse all").click()
    expect(line).to_have_attribute("aria-expanded", "false")
    line.click()
    expect(line).to_have_attribute("aria-expanded", "true")
    lab.page.keyboard.press("ArrowDown")
    expect(selected(step)).to_contain_text("cross_entropy")
    expect(step.locator(".route")).to_contain_text("requires grad")
    line.get_by_role("button").click()
    lab.wait_for_selected_code("loss = F.cross_entropy(logits, y)")

    step.get_by_role("searchbox").press_sequentially("gelu autograd\n")
    expect(step.get_by_role("treeitem").filter(has_text="optimizer.step")).to_have_count(0)
    expect(step.locator("aside")).to_contain_text("numba")
    expect(step.locator("aside pre")).to_contain_text("erf(")

    expect(selected(lab.viewer("failed"))).to_contain_text("matmul")
    expect(lab.viewer("prim.add").get_by_role("table")).to_contain_text("Autograd")

    lab.current.get_by_label("grad mode").select_option("backward")
    explored = lab.current.locator(".jp-CodeCell", has_text="wb.explore").locator(".tensor-workbench")
    expect(explored.get_by_role("tree")).to_contain_text("backward of")

    lab.command("docmanager:save")
    lab.close_all()
    lab.command("docmanager:open", path="01-tour.ipynb", kernelPreference=NO_KERNEL)
    line.click()
    line.get_by_role("button").click()
    lab.wait_for_selected_code("loss = F.cross_entropy(logits, y)")
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session") is None

    exported = lab.root / "tour.html"
    exported.write_text(HTMLExporter().from_filename(lab.root / "01-tour.ipynb")[0])
    with open_offline(browser, exported) as page:
        page.get_by_role("treeitem").filter(has_text="loss = F.cross_entropy").first.click()
        expect(page.locator(".is-op", has_text="cross_entropy")).to_be_visible()


def test_the_keyboard_leads_from_backward_to_its_forward_line(lab):
    lab.run("keys.ipynb", [SET_UP, "%%trace\nfor _ in range(5):\n    y = x.exp()\n    y.sum().backward()"])
    viewer = lab.viewer("operators")
    viewer.get_by_role("tree").focus()
    for key in ("x", "d", "d", "/", *"exp backward"):
        lab.page.keyboard.press(key)
    expect(lab.current.locator(".jp-Cell")).to_have_count(2)
    lab.page.keyboard.press("Enter")
    viewer.locator("section", has_text="Forward operator").get_by_role("button").click()
    expect(selected(viewer)).to_contain_text("exp")
    lab.page.keyboard.press("Enter")
    lab.wait_for_selected_code("y = x.exp()")


def test_side_panel_palette_and_export(lab, browser):
    lab.run("panel.ipynb", [SET_UP, "y = x.sin()\nz = y.sum()"])
    lab.current.locator(".jp-Cell").last.click()
    lab.command("apputils:activate-command-palette")
    lab.page.keyboard.type("Trace Current Cell")
    lab.page.locator(".lm-CommandPalette-item", has_text="Trace Current Cell").click()
    expect(lab.viewer("2 operators").locator(".is-line").last).to_contain_text(":2z = y.sum()")
    expect(lab.current.locator(".cm-content").last).to_have_text("y = x.sin()z = y.sum()")

    lab.page.locator(".jp-SideBar [title=Traces]").click()
    lab.page.locator("#tensor-workbench-traces").get_by_role("button", name="2 operators").click()
    expect(lab.current.locator(".viewer.full")).to_be_visible()
    with lab.page.expect_download() as download:
        lab.command("tensor-workbench:export")
    download.value.save_as(lab.root / "exported.html")
    lab.current.locator(".is-line").last.get_by_role("button").click()
    lab.wait_for_selected_code("z = y.sum()")
    with open_offline(browser, lab.root / "exported.html") as page:
        expect(page.get_by_role("tree")).to_contain_text("y = x.sin()")


@pytest.mark.parametrize("name", ["saved.wbtrace", "saved.fxt.gz"])
def test_a_double_click_opens_a_trace_file(lab, name):
    samples.guards().save(lab.root / name)
    lab.command("filebrowser:activate")
    lab.command("filebrowser:refresh")
    lab.page.locator(".jp-DirListing-item", has_text=name).dblclick()
    lab.current.get_by_role("tab", name="Guards").click()
    expect(lab.viewer("recompiled once").locator(".detail:visible")).to_contain_text("float32→float64")


def test_a_file_that_is_no_trace_says_so(lab):
    (lab.root / "notes.fxt").write_text("Some notes")
    lab.command("docmanager:open", path="notes.fxt")
    expect(lab.current).to_contain_text("it is not a trace")


def test_an_untrusted_notebook_is_live_follows_the_theme_and_keeps_names_as_text(lab):
    name = "<b id=markup>bold</b></script>"
    bundle = Trace([samples.op(name, samples.line(1, name), error=name)])._repr_mimebundle_()
    fallback = {"text/html": bundle["text/html"]}
    outputs = [nbformat.v4.new_output("display_data", data) for data in (bundle, fallback)]
    cell = nbformat.v4.new_code_cell("", outputs=outputs)
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), lab.root / "received.ipynb")
    lab.command("docmanager:open", path="received.ipynb", kernelPreference=NO_KERNEL)
    viewer = lab.viewer("failed")
    expect(selected(viewer)).to_contain_text(name)
    expect(lab.current.locator(".jp-RenderedHTML summary")).to_contain_text(name)
    expect(lab.page.locator("#markup")).to_have_count(0)
    for theme, background in (("Dark", "rgb(17, 17, 17)"), ("Light", "rgb(255, 255, 255)")):
        lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(viewer.locator(".viewer")).to_have_css("background-color", background)


def test_batching_finds_a_fallback_and_shares_its_selection(lab):
    lab.run("02-per-sample-gradients.ipynb")
    viewer = lab.current.locator(".tensor-workbench").first
    rows = viewer.get_by_role("option")
    expect(rows.nth(1)).to_contain_text(re.compile("standardize.*512 loops"))
    rows.nth(1).click()
    viewer.get_by_role("tab", name="Dispatch").click()
    expect(selected(viewer)).to_contain_text("standardize")
    selected(viewer).click()
    lab.page.keyboard.press("Enter")
    lab.wait_for_selected_code("image = standardize(image)")
    expect(lab.viewer("with no loop").locator(".fallback")).to_have_count(0)


def test_batching_gives_each_dim_a_colour(lab):
    lab.run("03-attention-in-dims.ipynb")
    viewer = lab.viewer("query")
    legend = viewer.locator(".toolbar button .axis")
    expect(legend).to_have_count(5)
    assert len(set(legend.evaluate_all("axes => axes.map(axis => getComputedStyle(axis).color)"))) == 5
    expect(viewer.locator(".list .contracted").first).to_contain_text("feature")
    legend.filter(has_text="key").click()
    expect(viewer.locator(".list .axis", has_text="batch").first).to_have_css("opacity", "0.25")
    expect(viewer.locator(".list .axis", has_text="key").first).to_have_css("opacity", "1")


def test_guards_find_a_storm_and_its_cure(lab):
    lab.run("04-recompile-storm.ipynb")
    storm = lab.viewer("recompiled in")
    detail = storm.locator(".guards .detail")
    calls = storm.get_by_role("listbox", name="Calls").get_by_role("option")
    expect(calls).to_have_count(12)
    expect(calls.last.locator(".changed")).to_have_count(2)
    calls.nth(4).click()
    lab.page.keyboard.press("ArrowRight")
    expect(detail).to_contain_text("Call 6 of train_step")
    expect(detail.locator("code.old")).to_have_text(["list of 5", "4"])
    expect(detail.locator("code.new")).to_have_text(["list of 6", "5"])
    expect(detail.get_by_role("listitem").filter(has_text="step4→5")).to_contain_text("pass it as a 0-d tensor")
    detail.get_by_text("what each fuses").click()
    fused = detail.locator(".kernels li", has_text="gelu").first
    fused.locator("summary").click()
    expect(fused.locator("pre")).to_be_visible()
    detail.locator(".caller").get_by_role("button").click()
    lab.wait_for_selected_code("train_step([images[:256]] * (1 + step), labels[:256], step)")
    expect(lab.viewer("replayed 99 of 100 calls").locator(".missed")).to_have_count(0)
    rerun = lab.viewer("reruns its Python").locator(".guards .detail")
    expect(rerun).to_contain_text(re.compile(r"Python read a tensor's values.*\.item\(\)"))


def test_a_nan_leads_to_its_line_and_its_operator(lab):
    lab.run("nan.ipynb", [SET_UP, "%%nans\ny = (x - 2).log()\nloss = y.sum()"])
    viewer = lab.current.locator(".tensor-workbench")
    expect(viewer.locator(".equation")).to_contain_text(re.compile(r"-1.*log.*first at \[0\]nan"))
    expect(viewer.locator(".nans li")).to_contain_text("loss = y.sum()")
    viewer.locator(".birth > .source").get_by_role("button").click()
    lab.wait_for_selected_code("y = (x - 2).log()")
    viewer.get_by_role("tab", name="NaNs").press("ArrowRight")
    expect(selected(viewer)).to_contain_text("log")


def test_a_location_in_a_file_opens_it(lab):
    (lab.root / "layers.py").write_text("def gate(x):\n    return x.sigmoid()\n")
    lab.run("file.ipynb", [SET_UP, "import layers\n%trace layers.gate(x)"])
    lab.viewer("1 operator").get_by_role("button", name="layers.py:2").click()
    lab.wait_for_selected_code("return x.sigmoid()")


def test_an_output_saved_in_version_1_still_draws(lab):
    shutil.copy(Path(__file__).parent / "fixtures/payload-v1.ipynb", lab.root)
    lab.command("docmanager:open", path="payload-v1.ipynb", kernelPreference=NO_KERNEL)
    for tab, part in {"Dispatch": ".is-op", "Batching": ".fallback", "Guards": ".missed", "NaNs": ".equation"}.items():
        lab.current.get_by_role("tab", name=tab).click()
        expect(lab.current.locator(part).first).to_be_visible()
