"""The guards view of a real storm, in JupyterLab."""

import pytest

from support import require

require("playwright")
from playwright.sync_api import expect  # noqa: E402

pytestmark = pytest.mark.xdist_group("browser")


def test_storm_is_found_and_cured(lab):
    lab.run("04-recompile-storm.ipynb")
    storm = lab.viewer("copies changed")
    calls = storm.get_by_role("listbox", name="Calls").get_by_role("option")
    expect(calls).to_have_count(12)
    calls.nth(5).click()
    expect(storm.locator(".detail code.old")).to_have_text(["list of 5", "4"])
    expect(storm.locator(".detail code.new")).to_have_text(["list of 6", "5"])
    expect(storm.locator(".detail")).to_contain_text("pass it as a 0-d tensor")
    storm.locator(".kernels summary").first.click()
    expect(storm.locator(".kernels pre").first).to_be_visible()
    storm.locator(".caller").get_by_role("button").click()
    lab.wait_for_selected_code("train_step([images[:256]] * (1 + step), labels[:256], step)")

    expect(lab.viewer("replayed 99 of 100 calls")).to_be_visible()
    expect(lab.viewer("reruns its Python").locator(".detail")).to_contain_text("Python read a tensor's values")
