"""The optional instructions within an instruction set."""

from pathlib import Path

import pytest

from gg import cpu
from processes import linux_only, run_python

# For each instruction set: gg's names, and Linux's.
WITHIN = {
    "avx512": {"avx512_vnni": "avx512_vnni", "avx512_bf16": "avx512_bf16"},
    "avx2": {"avx_vnni": "avx_vnni"},
    "neon": {"dotprod": "asimddp"},
    "sve": {"dotprod": "asimddp"},
}
LIST_ALL = """
    import gg.cpu
    for isa in gg.cpu.available_isas():
        gg.cpu.set_isa(isa)
        print(*gg.cpu.features())
"""


def features(disabled=""):
    return run_python(LIST_ALL, GG_DISABLE_FEATURES=disabled).split()


@linux_only
def test_the_features_are_those_that_linux_reports_within_each_set():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    within = [WITHIN.get(isa, {}) for isa in cpu.available_isas()]
    assert features() == [name for names in within for name, flag in names.items() if flag in flags]


@pytest.mark.parametrize("disabled", ["avx512_vnni", "avx_vnni,dotprod", " avx512_bf16, dotprod,"])
def test_the_variable_switches_some_off(disabled):
    off = disabled.replace(",", " ").split()
    assert features(disabled) == [name for name in features() if name not in off]


def test_an_unknown_name_is_an_import_error_that_lists_the_choices():
    code = """
        try:
            import gg.cpu
        except ImportError as error:
            print(error)
    """
    message = run_python(code, GG_DISABLE_FEATURES="avx_vnni,amx\x1b[2J")
    assert 'GG_DISABLE_FEATURES names "amx?[2J"' in message
    assert all(name in message for names in WITHIN.values() for name in names)
