"""Without the calls that only Unix or Linux has, with spawned processes, and on a console that is not UTF-8."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_a_tour_and_its_summary(tmp_path):
    def python(*arguments, **settings):
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "LC_ALL": "C", "PYTHONUTF8": "0"} | settings
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True)
        assert not done.returncode, done.stderr.decode()
        return done.stdout

    python(HERE / "tour.py")
    view = "from tensor_workbench._cli import main; raise SystemExit(main(['view', '--text', 'trace.wbtrace']))"
    for encoding in ("cp1252", "ascii:surrogateescape"):
        assert b"exp(float32[2]) -> float32[2]" in python("-c", view, PYTHONIOENCODING=encoding)
