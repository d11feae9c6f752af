"""The kernels compile for processors that the tests do not run on."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tensor_workbench_kernels import cpu


@pytest.mark.parametrize("processor", ["aarch64", "avx512"])
def test_each_family_compiles(processor):
    script = Path(__file__).with_name("cross_compile.py")
    done = subprocess.run([sys.executable, script, processor], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    builders = {
        f"{cpu.__name__}.{file.stem}.{name}"
        for file in Path(cpu.__file__).parent.glob("*.py")
        for name in re.findall(r"jit\.kernel\(\s*[^,]+,\s*(\w+)", file.read_text("utf-8"))
    }
    assert builders | {f"{cpu.__name__}.generate.build"} <= {builder for builder, _ in json.loads(done.stdout)}
