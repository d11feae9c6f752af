import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if code_of(page)])
def test_the_code_on_a_page_runs(name, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(PAGES[name]))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```", "", PAGES[name].read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []
