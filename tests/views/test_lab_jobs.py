"""Ordinary jobs in JupyterLab: files, the palette, exports, controls and the tensor card."""

import gzip
import json
import re

import pytest

from support import require
from tensor_workbench import _cli
from views import samples

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")

SET_UP = "%load_ext tensor_workbench\nimport tensor_workbench as wb\nx = wb.ones(4)"


def is_enabled(lab, command):
    return lab.page.evaluate("name => jupyterapp.commands.isEnabled(`tensor-workbench:${name}`)", command)


def test_an_open_file_follows_a_rewrite_and_outlasts_save_all_and_a_reload(lab):
    file = lab.root / "host_12.1700000000.json.gz"
    file.write_bytes(gzip.compress(json.dumps(samples.gpu_records()).encode()))
    lab.command("filebrowser:activate")
    lab.command("filebrowser:refresh")
    lab.page.locator(".jp-DirListing-item", has_text=file.name).dblclick()
    viewer = lab.viewer("The GPU was busy for 300 µs")
    viewer.get_by_role("row", name="sgemm").click()
    expect(viewer.locator(".detail:visible")).to_contain_text("150 µs from aten::addmm in aten::linear")
    viewer.get_by_role("row", name="cudaMalloc").click()
    expect(viewer.locator(".gap")).to_have_attribute("style", re.compile("left: 12%; width: 50%"))

    samples.guards().save(file)
    written = file.read_bytes()
    lab.viewer("recompiled once")
    lab.command("docmanager:save-all")
    expect(lab.page.locator(".jp-Dialog")).to_have_count(0)
    assert file.read_bytes() == written
    lab.reload(file.name)
    lab.viewer("recompiled once")


def test_the_palette_and_exports_keep_to_their_notebook(lab, browser, capsys):
    cell = "%%magic_trace --as kept --function step\ndef step():\n    return x.sin()\ny = step()"
    lab.run("my run.ipynb", [SET_UP, cell, "kept.view"])
    lab.activate(1)
    lab.command("tensor-workbench:magic_trace")
    expect(lab.viewer("Caught").locator("header .title").first).to_have_text("In[4]")
    lab.command("tensor-workbench:trace")
    lab.viewer("1 operator")
    viewer = lab.cell(1).locator(".tensor-workbench")
    lab.activate(2)
    lab.command("notebook:run-cell")
    expect(lab.cell(2)).to_contain_text("'dispatch'")

    for query in ("return x.sin", "In[5]:3"):
        viewer.get_by_role("searchbox").fill(query)
        expect(viewer.get_by_role("status")).to_have_text("1 found")
    viewer.get_by_role("tab", name="Profile").click()
    for query, found in (("no such line", False), ("return x.sin", True)):
        viewer.get_by_role("searchbox").fill(query)
        expect(viewer.locator(".timeline .toolbar")).to_contain_text(re.compile(r"[1-9]\d* bar" if found else "0 bars"))

    lab.activate(1)
    viewer.get_by_role("button", name="open").click()
    expect(lab.page.locator(".lm-DockPanel-tabBar .lm-mod-current")).to_have_text("my run In[5]")
    assert not is_enabled(lab, "trace")
    with lab.page.expect_download() as download:
        lab.command("tensor-workbench:export")
    assert download.value.suggested_filename == "my-run-In-5.html"
    download.value.save_as(page := lab.root / "page.html")
    lab.command("launcher:create")
    assert not is_enabled(lab, "export") and not is_enabled(lab, "nans")

    assert _cli.main(["view", "--text", str(page)]) == 0
    assert re.match(r"1 operator.*\n.*return x.sin", capsys.readouterr().out)
    with browser.new_page(offline=True, color_scheme="light") as alone:
        alone.goto(page.as_uri())
        expect(alone).to_have_title(re.compile(r"^my run In\[5\]"))
        alone.get_by_role("tab", name="Profile").click()
        light = alone.locator("canvas.flame").evaluate("canvas => canvas.toDataURL()")
        alone.emulate_media(color_scheme="dark")
        alone.wait_for_function(
            "([canvas, light]) => canvas.toDataURL() !== light",
            arg=[alone.locator("canvas.flame").element_handle(), light],
        )


def test_explore_shows_its_last_trace_after_a_reload_and_goes_on(lab):
    lab.run("controls.ipynb", [SET_UP, "wb.explore(wb.nn.Linear(4, 2), ('batch', 4))"])
    tree = lab.cell(1).get_by_role("tree")
    lab.current.get_by_label("dtype").select_option("float64")
    expect(tree).to_contain_text("f64[8,4]")
    lab.command("docmanager:save")
    lab.reload("controls.ipynb")
    expect(tree).to_contain_text("f64[8,4]")
    lab.current.get_by_label("dtype").select_option("float16")
    expect(tree).to_contain_text("f16[8,4]")
    lab.command("docmanager:save")
    lab.close_all()
    lab.command("docmanager:open", path="controls.ipynb", kernelPreference={"shouldStart": False, "canStart": False})
    expect(tree).to_contain_text("f16[8,4]")
    tree.get_by_role("button", name="In[2]:1").first.click()
    lab.wait_for_cursor(1, 0)


def test_a_card_is_sliced_by_name_and_zooms_to_exact_values(lab):
    named = "head, query = wb.dim.dims(2)\n(wb.arange(8 * 4 * 5).view(8, 4, 5) + 2**60)[head, query]"
    large = "big = wb.zeros(9, 3, 300, 300)\nbig[7, 1, 200, 100] = 0.1\nbig"
    lab.run("cards.ipynb", [SET_UP, named, large])
    card = lab.cell(1).locator(".tensor-workbench-card")
    expect(card.locator("figcaption").first).to_have_text("[head=0]")
    card.get_by_label("Show head as").select_option("slice")
    card.get_by_label("Part of head").fill("-1")
    card.get_by_label("Part of head").press("Enter")
    card.locator("canvas").first.hover(position={"x": 30, "y": 50})
    expect(card.get_by_role("status")).to_have_text(f"[head=7, query=2, 1] = {2**60 + 151}")
    card.get_by_label("Show head as").select_option("rows")
    expect(card.locator("figcaption").first).to_have_text("[query=0]")
    card.locator(".bars span").first.hover()
    expect(card.get_by_role("status")).to_contain_text("values from")

    card = lab.cell(2).locator(".tensor-workbench-card")
    expect(card.get_by_role("img", name="Image")).to_have_count(6)
    card.get_by_role("button", name="max 0.1").click()
    tile = card.locator("figure", has_text="[7]").locator("canvas")
    expect(tile).to_have_attribute("width", "24")
    side = tile.bounding_box()["width"]
    tile.hover(position={"x": side * 12.5 / 24, "y": side * 12.5 / 24})
    expect(card.get_by_role("status")).to_contain_text("[7, 1, 200, 100] = 0.1 ")

    lab.command("docmanager:save")
    lab.close_all()
    lab.command("docmanager:open", path="cards.ipynb", kernelPreference={"shouldStart": False, "canStart": False})
    expect(card.get_by_role("img", name="Image")).to_have_count(6)
    card.get_by_role("button", name="max 0.1").click()
    expect(card).to_contain_text("This part was not saved, and the kernel that made it is not running.")


def test_explore_blames_the_cell_spares_the_model_and_ties_labels_to_their_batch(lab):
    explore = """model = wb.nn.Sequential(wb.nn.Linear(8, 3), wb.nn.BatchNorm1d(3))
def loss(x, labels):
    return wb.nn.functional.cross_entropy(model(x), labels)
wb.explore(loss, wb.randn(8, 8), wb.arange(8) % 3)"""
    failing = "layer = wb.nn.Linear(4, 2)\nwb.explore(layer, (3, 'width'), width=4)"
    check = "[p.grad for p in (*model.parameters(), *layer.parameters())], model[1].running_mean.tolist()"
    lab.run("explore.ipynb", [SET_UP, explore, failing, check])
    cell, tree = lab.cell(1), lab.cell(1).get_by_role("tree")
    expect(cell.get_by_role("slider")).to_have_count(1)  # The features have the batch's size, but cannot follow it.
    cell.get_by_role("slider").press("ArrowRight")
    expect(tree).to_contain_text(re.compile(r"cross_entropy.*f32\[9,3\].*i64\[9\]"))
    cell.get_by_label("grad mode").select_option("backward")
    expect(tree).to_contain_text("backward of")

    cell = lab.cell(2)
    cell.get_by_label("grad mode").select_option("backward")
    expect(cell.get_by_role("tree")).to_contain_text("backward of")
    cell.get_by_role("slider").press("ArrowRight")
    expect(cell.locator(".finding:visible")).to_contain_text("failed at In[3] line 2")
    cell.get_by_role("tree").get_by_role("button", name="In[3]:2").first.click()
    lab.wait_for_cursor(2, 1)

    lab.activate(3)
    lab.command("notebook:run-cell")
    expect(lab.cell(3).locator(".jp-OutputPrompt")).to_have_text("[5]:")
    expect(lab.cell(3)).to_contain_text("([None, None, None, None, None, None], [0.0, 0.0, 0.0])")


def test_dispatch_table_takes_the_users_names_for_pytorchs_functions(lab):
    require("torch")
    names = "import torch.nn.functional as F\nactivation = F.gelu"
    lab.run("tables.ipynb", [SET_UP, names, "%dispatch_table activation", "%dispatch_table F.cross_entropy"])
    expect(lab.viewer("aten::gelu").get_by_role("table")).to_contain_text("AutogradCPU")
    expect(lab.viewer("aten::cross_entropy_loss").get_by_role("table")).to_contain_text("CompositeImplicitAutograd")


def test_batching_is_readable_at_600_pixels(lab):
    attention = """%%batching
batch, query, key, feature = wb.dim.dims(4)
q = wb.randn(8, 12, 16)
scores = (q[batch, query, feature] * q[batch, key, feature]).sum(feature).softmax(key)
wb.func.vmap(wb.func.vmap(lambda x: x @ x.T))(wb.randn(4, 7, 5, 3));"""
    lab.run("narrow.ipynb", [SET_UP, attention])
    viewer = lab.viewer("ran batched")
    viewer.evaluate("element => { element.style.width = '484px' }")  # What a window of 600 leaves for an output.
    expect(viewer.locator(".list .seen").first).to_be_hidden()
    cut = "parts => parts.filter(part => part.scrollWidth > part.clientWidth + 1).map(part => part.textContent)"
    assert viewer.locator(".batching, .list, .list .columns > *, .list .columns .clip").evaluate_all(cut) == []
    product = viewer.get_by_role("option").filter(has_text="fold into matmul")
    assert product.locator(".shape").first.inner_text().split() == ["v", "v2", "5", "3"]
    product.click()
    expect(viewer.locator(".detail:visible")).to_contain_text("[5,3]")
