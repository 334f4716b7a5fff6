"""Choosing the instruction set."""

import platform
from pathlib import Path

import pytest

import formulas
from compare import assert_same_values
from float_formats import random_values
from gg import cpu
from processes import linux_only, run_python

BEST_FIRST = ["avx512", "avx2", "sse2", "sve", "neon", "scalar"]
UNRUNNABLE = [name for name in BEST_FIRST if name not in cpu.available_isas()]


@linux_only
def test_the_available_sets_are_those_that_linux_reports_best_first():
    needs = {
        "avx512": {"avx512f", "avx512bw", "avx512vl", "avx512dq"},
        "avx2": {"avx2", "fma", "f16c"},
        "sse2": {"sse2"},
        "sve": {"sve"},
        "neon": {"asimd"},
        "scalar": set(),
    }
    known = platform.machine() in ("x86_64", "aarch64")
    flags = set(Path("/proc/cpuinfo").read_text().split()) if known else set()
    assert list(cpu.available_isas()) == [name for name in BEST_FIRST if needs[name] <= flags]


@pytest.mark.parametrize("variables", [{}, {"GG_ISA": ""}], ids=["unset", "empty"])
def test_the_best_is_the_default(variables):
    assert run_python("import gg.cpu; print(gg.cpu.isa())", **variables) == cpu.available_isas()[0]


@pytest.mark.parametrize("name", cpu.available_isas())
def test_the_variable_sets_the_start_value(name):
    assert run_python("import gg.cpu; print(gg.cpu.isa())", GG_ISA=name) == name


@pytest.mark.parametrize("name", ["mmx", UNRUNNABLE[0]])
def test_a_bad_variable_is_an_import_error_that_lists_the_choices(name):
    code = """
        import gg.base
        for attempt in range(2):
            try:
                import gg.cpu
            except ImportError as error:
                print(error)
    """
    first, second = run_python(code, GG_ISA=name).splitlines()
    assert first == second
    assert all(word in first for word in ["GG_ISA", name, *cpu.available_isas()])


@pytest.mark.parametrize("name", ["mmx", "", "scalar\0", None, *UNRUNNABLE], ids=repr)
def test_a_bad_name_is_a_value_error_that_lists_the_choices(isa, name):
    with pytest.raises(ValueError, match=".*".join(cpu.available_isas())):
        cpu.set_isa(name)
    assert cpu.isa() == isa


def test_the_chosen_set_is_the_one_that_runs(isa):
    fixed_lanes = {"scalar": 1, "sse2": 4, "avx2": 8, "avx512": 16, "neon": 4}
    assert cpu._lanes() in ([fixed_lanes[isa]] if isa in fixed_lanes else range(4, 65, 4))


@pytest.mark.parametrize("name", [*formulas.ACTIVATIONS, "gelu_table"])
def test_activations_have_the_same_bits_on_sets_of_one_kind(name):
    x = random_values(50_000, "float32")
    first_results = {}
    for isa in cpu.available_isas():
        cpu.set_isa(isa)
        result = getattr(cpu, name)(x)
        kind = isa if isa in ("scalar", "sse2") and name != "gelu_table" else "shared"
        assert_same_values(result, first_results.setdefault(kind, result), x)
