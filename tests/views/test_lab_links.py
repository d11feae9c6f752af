"""Source links in JupyterLab, after the notebook has changed."""

import pytest

from support import require

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")

SET_UP = "%load_ext tensor_workbench\nimport tensor_workbench as wb\nx = wb.ones(4)"
TWICE = "%%trace\ny = x.exp()\ny = y.sin()\ny = x.exp()"


def link(lab, cell, label):
    return lab.cell(cell).get_by_role("tree").get_by_role("button", name=label).first


def expect_refusal(lab, reason):
    expect(lab.page.locator(".jp-toast-message", has_text=reason).last).to_be_visible()


def test_a_link_follows_its_own_cell_and_line_or_says_that_it_cannot(lab):
    helper = "\n\ndef f(y):\n    y = y.cos()\n    return y.cos()"
    cells = [SET_UP, TWICE, TWICE, helper, "%trace y = f(x)\n%trace --as kept y = f(x) + 1", "kept.save('f.wbtrace')"]
    lab.run("links.ipynb", cells)
    link(lab, 2, "In[3]:4").click()
    lab.wait_for_cursor(2, 3)
    link(lab, 1, "In[2]:4").click()
    lab.wait_for_cursor(1, 3)
    lab.cell(4).get_by_role("tree").last.get_by_role("button", name="In[5]:2").click()
    lab.wait_for_cursor(4, 1)

    lab.edit(2, "%%trace\n# One\n# Two\ny = x.exp()\nif True:\n    y = y.sin()\n    y = x.exp()")
    link(lab, 2, "In[3]:4").click()
    lab.wait_for_cursor(2, 6)
    link(lab, 2, "In[3]:2").click()
    lab.wait_for_cursor(2, 3)
    lab.edit(2, "%%trace\ny = x.exp()")
    link(lab, 2, "In[3]:4").click()
    expect_refusal(lab, "not clear which line")
    link(lab, 2, "In[3]:3").click()
    expect_refusal(lab, "edited or removed")

    # Another cell takes the helper's text and is run, and the helper is edited and run again.
    lab.edit(1, helper)
    lab.edit(3, helper.replace("def", "# Twice\ndef"))
    for index in (1, 3):
        lab.activate(index)
        lab.command("notebook:run-cell")
    link(lab, 4, "In[4]:2").click()
    lab.wait_for_cursor(3, 4)

    lab.command("docmanager:save")
    lab.close_all()
    lab.run("other.ipynb", [helper])
    lab.command("docmanager:open", path="f.wbtrace")
    lab.current.get_by_role("tree").get_by_role("button", name="In[4]:2").click()
    lab.page.wait_for_function("jupyterapp.shell.currentWidget.context.path === 'links.ipynb'")
    lab.wait_for_cursor(3, 4)


def test_a_link_into_a_deleted_cell_does_not_go_to_its_twin(lab):
    helper = "def f(y):\n    return y.cos()"
    (lab.root / "course").mkdir()
    (lab.root / "course/gates.py").write_text("def gate(x):\n    return x.sigmoid()\n")
    lab.run("course/twins.ipynb", [SET_UP + "\nimport gates", helper, helper, "%%trace\nf(x)\ngates.gate(x);"])
    lab.activate(2)
    lab.command("notebook:delete-cell")
    link(lab, 2, "In[3]:2").click()
    expect_refusal(lab, "its cell is gone")
    (lab.root / "course/gates.py").write_text("import math\n\n\ndef gate(x):\n    return x.sigmoid()\n")
    link(lab, 2, "gates.py:2").click()
    lab.wait_for_selected_code("return x.sigmoid()")
