"""With GG_TEST_NO_SKIPS, as in CI, a missing module or tool fails the tests that need it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.fixture
def module():
    pytest.importorskip("no_such_module")

def test_named_module():
    pytest.importorskip("named_module.part")

def test_tool():
    pytest.skip("needs a tool")

@pytest.mark.skipif(True, reason="needs llama-quantize")
def test_tool_by_mark(): ...

@pytest.mark.skipif(False, reason="needs Linux")
def test_module(module): ...

@pytest.mark.skipif(True, reason="needs FMA")
def test_cpu(): ...
"""


def test_only_the_machine_or_a_named_module_excuses_a_test(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_them.py").write_text(TESTS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider"],
        cwd=tmp_path,
        env=os.environ
        | {
            "GG_TEST_NO_SKIPS": "1",
            "GG_TEST_MAY_LACK": "no_such named_module",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        },
        capture_output=True,
        text=True,
    )
    assert dict(re.findall(r"^test_them.py::test_(\w+) (\w+)", done.stdout, re.MULTILINE)) == {
        "tool": "FAILED",
        "tool_by_mark": "ERROR",
        "module": "ERROR",
        "cpu": "SKIPPED",
        "named_module": "SKIPPED",
    }
