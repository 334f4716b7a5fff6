"""Names, signatures, docstrings, pickling and what an import loads."""

import doctest
import importlib.metadata
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import gg
from gg import base, cpu
from processes import linux_only, run_python

UNARY = "(x, /, *, out=None)"
CONVERSIONS = dict.fromkeys(["fp32_to_fp16", "fp16_to_fp32", "fp32_to_bf16", "bf16_to_fp32"], UNARY)
SIGNATURES = {
    base: {**CONVERSIONS, "dequantize": "(q, /, *, out=None)"},
    cpu: {
        **CONVERSIONS,
        **dict.fromkeys(["gelu", "gelu_erf", "gelu_quick", "silu", "gelu_table"], UNARY),
        **dict.fromkeys(["add", "sub", "mul", "div"], "(a, b, /, *, out=None, dtype=None)"),
        **dict.fromkeys(
            ["sum", "mean", "max", "min"], "(x, /, axis=None, *, keepdims=False, out=None)"
        ),
        "top_k": "(x, /, k)",
        "search": "(queries, table, /, k, *, metric='dot', where=None)",
        **dict.fromkeys(
            ["isa", "available_isas", "features", "num_threads", "release_memory"], "()"
        ),
        "cast": "(x, /, dtype, *, out=None, overflow='ieee')",
        "get_rows": "(table, ids, /, dtype='float32', *, out=None)",
        "quantize": "(x, /, format, *, importance=None, out=None)",
        "vec_set": "(out, /, value)",
        "linear": "(x, weight, /, bias=None, *, out=None, dtype='float32')",
        "expert_linear": "(x, weight, ids, /, bias=None, *, out=None)",
        "pack": "(weight, /, *, compute='float32')",
        "softmax": "(x, /, *, out=None, scale=1.0, causal=False)",
        "layer_norm": "(x, /, weight=None, bias=None, *, out=None, eps=1e-05)",
        "rms_norm": "(x, /, weight=None, *, out=None, eps=1e-05)",
        "attention": "(q, k, v, /, *, mask=None, causal=False, scale=None, window=None, "
        "softcap=None, sinks=None, out=None)",
        "gated_delta": "(q, k, v, decay, beta, state, /, *, scale=None, out=None)",
        "rope": "(x, cos, sin, /, *, interleaved=False, out=None)",
        **dict.fromkeys(["swiglu", "geglu"], "(gate, up, /, *, out=None)"),
        "set_isa": "(name)",
        "set_num_threads": "(n)",
    },
}
PACKAGE_NAMES = ["Quantized", "from_dlpack", "to_dlpack", "get_include", "get_cmake_dir"]
COMPILED = [(module, name) for module, names in SIGNATURES.items() for name in names]
PUBLIC = COMPILED + [(gg, name) for name in PACKAGE_NAMES]


def each(functions):
    ids = [f"{module.__name__}.{name}" for module, name in functions]
    return pytest.mark.parametrize(("module", "name"), functions, ids=ids)


def public_names(module):
    return {name for name in dir(module) if not name.startswith("_")}


def test_nothing_else_is_public():
    for module, names in SIGNATURES.items():
        assert public_names(module) - {"Packed"} == set(names)
    assert public_names(gg) - {"base", "cpu", "checkpoint"} == set(PACKAGE_NAMES)


@each(COMPILED)
def test_signatures(module, name):
    assert str(inspect.signature(getattr(module, name))) == SIGNATURES[module][name]


@each(PUBLIC)
def test_docstrings_have_examples_that_run(module, name):
    function = getattr(module, name)
    namespace = {"np": np, "gg": gg}
    examples = doctest.DocTestParser().get_doctest(function.__doc__, namespace, name, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert results.failed == 0
    assert results.attempted or "out" not in inspect.signature(function).parameters


@each(PUBLIC)
def test_functions_pickle_by_name(module, name):
    function = getattr(module, name)
    assert function.__name__ == name
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert pickle.loads(pickle.dumps(function, protocol)) is function


def test_a_fresh_process_unpickles_a_function():
    data = pickle.dumps([cpu.gelu, base.fp32_to_fp16])
    code = f"import pickle; print(*[f(20.0) for f in pickle.loads({data!r})])"
    assert run_python(code) == "20.0 20.0"


X = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: cpu.gelu(), r"gelu.*\bx\b"),
        (lambda: cpu.gelu(x=X), r"gelu.*\bx\b"),
        (lambda: cpu.gelu(X, X), "gelu.*positional"),
        (lambda: cpu.gelu(X, output=X), "gelu.*output"),
        (lambda: cpu.gelu(X, **{"é": 1}), "gelu.*é"),
        (lambda: cpu.add(X, b=X), r"add.*\bb\b"),
        (lambda: cpu.cast(X), "cast.*dtype"),
        (lambda: cpu.cast(X, "f16", dtype="f16"), "cast.*dtype"),
        (lambda: cpu.get_rows(X, [0], "f32", X), "get_rows.*positional"),
        (lambda: cpu.vec_set(X), "vec_set.*value"),
        (lambda: cpu.rms_norm(X, bias=X[0]), "rms_norm.*bias"),
        (lambda: base.fp32_to_fp16(X, None), "fp32_to_fp16.*positional"),
    ],
)
def test_a_call_that_does_not_fit_the_signature(call, pattern):
    with pytest.raises(TypeError, match=pattern):
        call()


def test_keywords_need_not_be_interned_and_none_is_the_default():
    out = np.zeros((2, 2), np.float16)
    keywords = {"".join(name): value for name, value in [([*"dtype"], "f16"), ([*"out"], out)]}
    assert cpu.cast(X, **keywords) is out
    assert cpu.linear(X, X, None, out=None).tolist() == [[2, 2], [2, 2]]
    assert cpu.vec_set(out, value=3).tolist() == [[3, 3], [3, 3]]


def test_the_version_is_the_distributions():
    assert gg.__version__ == importlib.metadata.version("gg-kernels")


def test_the_headers_and_cmake_files_are_where_they_are_said_to_be():
    assert {path.name for path in Path(gg.get_include(), "gg").iterdir()} == {"base.h", "cpu.h"}
    assert list(Path(gg.get_cmake_dir()).glob("gg*onfig.cmake"))


@linux_only
def test_base_does_not_load_the_backend():
    code = """
        import sys, pathlib, numpy as np, gg.base
        gg.base.fp32_to_fp16([1.0])
        gg.base.dequantize(gg.Quantized(np.zeros(18, np.uint8), "Q4_0"))
        maps = pathlib.Path("/proc/self/maps").read_text()
        print("libgg_base" in maps, "libgg_cpu" in maps, "gg.cpu" in sys.modules)
    """
    assert run_python(code) == "True False False"


def test_slow_imports_wait_until_they_are_needed():
    code = """
        import sys, numpy as np, gg.cpu
        def loaded():
            print([name for name in ("ml_dtypes", "rich", "gg.checkpoint") if name in sys.modules])
        x = np.ones((2, 2), np.float32)
        gg.cpu.gelu(gg.cpu.cast(x, np.float16)), gg.cpu.get_rows(x, [1], "f16"), gg.cpu.add(x, 1)
        gg.cpu.bf16_to_fp32(gg.cpu.fp32_to_bf16(x, out=np.empty((2, 2), np.uint16)))
        gg.from_dlpack(gg.to_dlpack(x))
        try:
            gg.cpu.gelu(np.zeros(2, "V2"))
        except TypeError:
            loaded()
        print(gg.cpu.cast(x, "bf16").dtype)
        loaded()
    """
    assert run_python(code).splitlines() == ["[]", "bfloat16", "['ml_dtypes']"]
