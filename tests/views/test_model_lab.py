"""The layers, memory, values and compare views in real JupyterLab."""

import re

import pytest

from support import require

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")

SET_UP = """%load_ext tensor_workbench
import time, tensor_workbench as wb
from tensor_workbench import nn

class Block(nn.Module):
    def __init__(self, wait):
        super().__init__()
        self.wait, self.up, self.act, self.down = wait, nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8)

    def forward(self, x):
        time.sleep(self.wait)
        return x + self.down(self.act(self.up(x)))

def make(slow=None):
    wb.manual_seed(0)
    blocks = nn.Sequential(*(Block(0.2 * (i == slow)) for i in range(6)))
    blocks.add_module("<img src=x>", nn.Linear(8, 2))
    return blocks, wb.randn(64, 8)"""
VALUES = """%%values --as before
model, x = make(slow=4)
with wb.no_grad():
    model[2].up.bias -= 50
for _ in range(3):
    model(x).square().mean().backward()"""
COMPARE = """model[4].wait, model[3].act = 0, nn.LeakyReLU()
with wb.trace(view="values") as after:
    model(x).square().mean().backward()
wb.compare(before, after)"""


def test_a_model_can_be_explored(lab):
    lab.run("model.ipynb", [SET_UP, VALUES, COMPARE])
    compared = lab.viewer("The runs first differ in 3.act")
    expect(compared.get_by_role("option", selected=True)).to_contain_text("3.actfirst")
    expect(compared.locator(".chart:visible .flag")).to_have_count(2)
    compared.get_by_role("img", name="Forward").click(position={"x": 42, "y": 40})
    expect(compared.get_by_role("option", selected=True)).to_contain_text("0.up")

    viewer = lab.current.locator(".tensor-workbench").first
    tab = viewer.locator("[role=tabpanel]:visible")
    chosen = tab.get_by_role("treeitem", selected=True)
    expect(tab.locator(".finding")).to_contain_text("2.act (ReLU) has dead units")
    expect(chosen).to_contain_text("dead")
    expect(tab.locator(".detail")).to_contain_text("32 of 32 units never fired")
    tab.get_by_label("Step", exact=True).fill("0")
    expect(tab.locator(".toolbar")).to_contain_text("step 0")
    tab.get_by_label("Search layers").fill("1.down")
    tab.get_by_role("treeitem").click()
    expect(tab.locator(".card .histogram")).to_have_count(6)

    viewer.get_by_role("tab", name="Layers").click()
    expect(tab.locator(".finding")).to_contain_text("4 (Block), in its own code, is the costliest layer")
    expect(tab.locator(".diagram .chosen")).to_have_attribute("data-layer", "1.down")
    expect(tab.locator(".repeats > header")).to_contain_text("6 × in a row")
    expect(tab.locator(".wires .skip")).to_have_count(1)
    expect(tab.locator(".diagram")).to_contain_text("<img src=x>")
    tab.locator(".strip > button").nth(4).click()
    expect(tab.locator("[data-layer='4.up']")).to_contain_text("64×32")
    tab.get_by_role("button", name="Arithmetic").click()
    expect(tab.locator("[data-layer='4.up']")).to_contain_text("32.8kFLOP")
    tab.locator("[data-layer='4'] .fold").click()
    expect(tab.locator("[data-layer='4.up']")).to_have_count(0)
    tab.get_by_role("button", name="Forward").click()
    expect(tab.get_by_role("treeitem").nth(1)).to_contain_text("4Block")
    tab.get_by_role("treeitem").nth(2).click()
    tab.locator(".chosen-layer .link").click()
    lab.wait_for_selected_code("return x + self.down(self.act(self.up(x)))")

    viewer.get_by_role("tab", name="Memory").click()
    expect(tab.locator(".by-line .top")).to_contain_text(re.compile(r"for 4\.\w+"))
    expect(tab.locator(".when")).to_contain_text("at the peak")
    tab.get_by_role("button", name="show all").click()
    expect(tab.locator(".lines li").first).to_contain_text("return x + self.down")
    tab.get_by_role("slider").press("Home")
    expect(tab.locator(".when")).to_contain_text("step 0, outside the layers")
    expect(tab.locator(".lines")).not_to_contain_text("self.down")
    tab.get_by_role("button", name="Peak").click()
    expect(tab.locator(".legend")).to_contain_text(re.compile(r"saved activations[\d.]+ kB"))
