"""Retakes the pictures in docs/images from the notebooks, in real JupyterLab: `python tests/views/screenshots.py`.

It needs Chromium and pngquant. The pictures were taken with the font Inter installed.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))
from views.driver import NOTEBOOKS, jupyterlab

WINDOW = {"width": 1240, "height": 1300}
STYLE = """body { --jp-ui-font-family: Inter, sans-serif; --jp-content-font-family: Inter, sans-serif;
    --jp-code-font-family: "DejaVu Sans Mono", monospace } .jp-cell-toolbar { display: none !important }"""


def output(lab, source):
    """The outputs of the cell that has this in its source."""
    return lab.current.locator(".jp-CodeCell", has=lab.page.locator(".cm-content", has_text=source)).first.locator(
        ".jp-OutputArea-output"
    )


def viewer(lab, source):
    found = output(lab, source).locator(".tensor-workbench").first
    found.evaluate("element => element.scrollIntoView({ block: 'center' })")
    return found


def tour(lab):
    yield "tensor", output(lab, "load_digits()")
    step = viewer(lab, "batch = train[:64]")
    step.get_by_role("button", name="Collapse all").click()
    for text in (
        "loss.backward()",
        "logits = model(x)",
        "Sequential",
        "Linear1",
        "nn.linear",
        "GELU",
        "nn.gelu",
        "prim.gelu",
    ):
        step.get_by_role("treeitem").filter(has_text=text).first.locator(".twisty").click()
    yield "dispatch", step
    yield "failure", viewer(lab, "scores = hidden")
    yield "dispatch-table", viewer(lab, "%dispatch_table")
    yield "explore", lab.current.locator(".jp-CodeCell", has_text="wb.explore").locator(".jp-OutputArea").first
    lab.page.set_viewport_size({"width": 1240, "height": 640})
    lab.page.locator(".jp-SideBar [title=Traces]").click()
    lab.page.locator("#tensor-workbench-traces .entry").first.click()
    yield "side-panel", lab.page
    lab.command("application:toggle-left-area")
    lab.page.set_viewport_size(WINDOW)


def per_sample_gradients(lab):
    yield "batching-vmap", viewer(lab, "looped = ")


def attention_in_dims(lab):
    yield "batching", viewer(lab, "output, weights = ")


def recompile_storm(lab):
    yield "guards", viewer(lab, "train_step.explain()")
    yield "guards-rerun", viewer(lab, "accuracies = ")


def slow_step(lab):
    yield "profile", viewer(lab, "--as ordinary")
    yield "profile-caught", viewer(lab, "--slower-than")
    yield "diff", viewer(lab, "wb.diff")


def nan_hunt(lab):
    yield "nans", viewer(lab, "hidden.sqrt()")


def pytorch(lab):
    yield "pytorch-guards", viewer(lab, "%%guards")
    yield "pytorch-profile", viewer(lab, "%%magic_trace")


def distributed(lab):
    yield "ranks", viewer(lab, 'ranks["merged"]')


def inside_a_model(lab):
    yield "layers", viewer(lab, "%%layers")
    yield "memory", viewer(lab, "for step in range(2)")


def why_it_does_not_learn(lab):
    yield "values", viewer(lab, "nn.Sigmoid")
    yield "compare", viewer(lab, "def blocks")


def files(lab, paths):
    lab.page.set_viewport_size({"width": 1240, "height": 900})
    for path in paths:
        shutil.copy(path, lab.root)
        lab.command("docmanager:open", path=path.name, factory="Trace")
        yield path.name.partition(".")[0], lab.viewer("")


# By the name of the notebook that each runs.
SCENES = {
    scene.__name__.replace("_", "-"): scene
    for scene in (
        tour,
        per_sample_gradients,
        attention_in_dims,
        recompile_storm,
        slow_step,
        nan_hunt,
        pytorch,
        distributed,
        inside_a_model,
        why_it_does_not_learn,
    )
}


def save(lab, subject, file):
    lab.page.mouse.move(0, 0)
    lab.page.wait_for_timeout(400)
    packed = subprocess.run(["pngquant", "--nofs", "-"], input=subject.screenshot(), capture_output=True, check=True)
    file.write_bytes(packed.stdout)
    print(file.name, f"{file.stat().st_size // 1000} kB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=SCENES, help=f"any of {', '.join(SCENES)} (default: all)")
    parser.add_argument("--themes", nargs="+", default=["Light"], choices=["Light", "Dark"])
    parser.add_argument("--to", type=Path, default=NOTEBOOKS.parent / "docs/images")
    parser.add_argument("--files", nargs="+", type=Path, default=[], help="traces to take too, as device.json.gz")
    options = parser.parse_args()
    options.to.mkdir(exist_ok=True)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as root:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5)
        with jupyterlab(page, Path(home), Path(root)) as lab:
            page.add_style_tag(content=STYLE)
            lab.command("application:toggle-left-area")
            for scene in options.scenes:
                lab.run(next(NOTEBOOKS.glob(f"*-{scene}.ipynb")).name)
                for name, subject in SCENES[scene](lab):
                    for theme in options.themes:
                        lab.change_theme(theme)
                        save(lab, subject, options.to / f"{name}{'-dark' * (theme == 'Dark')}.png")
                lab.close_all()
            for name, subject in files(lab, options.files):
                save(lab, subject, options.to / f"{name}.png")


if __name__ == "__main__":
    main()
