"""gg.cpu.quantize under a matrix of importance, with errors measured in float64."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gg
from blocks import dequantized, random_blocks
from c_library import call
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from gg import cpu
from gg._quantized import WRITABLE_FORMATS
from layouts import any_layout
from processes import linux_only, run_python

every_format = pytest.mark.parametrize("name", WRITABLE_FORMATS)
some_formats = pytest.mark.parametrize("name", ["Q4_0", "Q2_K"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@functools.cache
def mixing(width):
    """Inputs with a spectrum that falls as a model's does, and columns of uneven size."""
    directions = np.linalg.qr(normal(width, width, seed=1))[0]
    sizes = np.exp(normal(width, seed=2) / 4)
    return np.float32(np.arange(1, width + 1)[:, None] ** -0.6 * directions * sizes)


def inputs(tokens, width=256, seed=3):
    return normal(tokens, width, seed=seed) @ mixing(width)


def moments_of(inputs):
    return inputs.T @ inputs / np.float32(len(inputs))


def true_moments(width=256):
    return mixing(width).T @ mixing(width)


def losses(blocks, x, moments):
    error = dequantized(blocks.data, blocks.format).astype(np.float64) - x
    return np.sum(error @ moments.astype(np.float64) * error, axis=-1)


def under_diagonal(x, name, moments):
    return cpu.quantize(x, name, importance=np.diag(moments))


def gain(blocks, x, seen, judged):
    """The loss over that of the diagonal alone."""
    plain = under_diagonal(x, blocks.format, seen)
    return losses(blocks, x, judged).sum() / losses(plain, x, judged).sum()


@every_format
def test_the_error_on_unseen_inputs_is_well_below_the_diagonals(isa, name):
    x, seen = normal(37, 256), moments_of(inputs(4096))
    most = 0.9 if name in ("Q1_0", "TQ1_0", "TQ2_0", "Q2_0") else 0.66
    assert gain(cpu.quantize(x, name, importance=seen), x, seen, true_moments()) < most


def test_it_beats_passing_errors_on_under_fixed_scales():
    """The published method, in float64: columns in order of importance, and 1% of damping."""
    x, moments = normal(64, 512), true_moments(512)
    blocks = under_diagonal(x, "Q4_0", moments).data.reshape(64, -1, 18)
    order = np.argsort(-np.diag(moments))
    steps = blocks[..., :2].copy().view("<f2").repeat(32, axis=-1).reshape(x.shape)[:, order]
    ordered = moments[np.ix_(order, order)].astype(np.float64)
    inverse = np.linalg.inv(ordered + 0.01 * np.diag(ordered).mean() * np.eye(512))
    factor, w = np.linalg.cholesky(inverse).T, x[:, order].astype(np.float64)
    for j in range(512):
        miss = w[:, j] - np.clip(np.rint(w[:, j] / steps[:, j]), -8, 7) * steps[:, j]
        w[:, j:] -= np.outer(miss / factor[j, j], factor[j, j:])
    error = w - x[:, order]
    ours = losses(cpu.quantize(x, "Q4_0", importance=moments), x, moments)
    assert ours.sum() < np.sum(error @ ordered * error)


def with_zero_columns(x, rng):
    return x * (rng.random(x.shape[1]) < rng.choice([0.9, 0.3, 0.01]))


SHAPES_OF_INPUTS = {
    "correlated": lambda x, rng: x,
    "white": lambda x, rng: rng.normal(size=x.shape),
    "zero columns": with_zero_columns,
    "all zero": lambda x, rng: 0 * x,
    "a large mean": lambda x, rng: x + 100,
    "twins": lambda x, rng: x[:, rng.integers(0, 40, x.shape[1])],
    "uneven": lambda x, rng: x * 10 ** rng.uniform(-6, 6, x.shape[1]),
}
SHAPES_OF_WEIGHTS = {
    "bell": lambda x: x,
    "outliers": lambda x: x**5,
    "positive": lambda x: 3 + x / 8,
    "negative": lambda x: -np.abs(x),
    "sparse": lambda x: x * (x > 2),
    "ternary": lambda x: np.rint(x.clip(-1, 1)),
}


@every_format
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    tokens=st.sampled_from([1, 20, 250, 600]),
    shape_inputs=st.sampled_from(list(SHAPES_OF_INPUTS)),
    shape_weights=st.sampled_from(list(SHAPES_OF_WEIGHTS)),
    size=st.sampled_from([1e-30, 1e-6, 0.05, 1, 2000]),
    size_of_inputs=st.sampled_from([1e-12, 1, 1e9]),
)
def test_no_row_is_worse_than_under_the_diagonal(
    name, seed, tokens, shape_inputs, shape_weights, size, size_of_inputs
):
    x = SHAPES_OF_WEIGHTS[shape_weights](normal(8, 256, seed=seed))
    x *= np.float32(size / np.abs(x).max())
    seen = SHAPES_OF_INPUTS[shape_inputs](inputs(tokens, seed=seed), np.random.default_rng(seed))
    moments = moments_of(seen.astype(np.float64) * size_of_inputs).astype(np.float32)
    ours = losses(cpu.quantize(x, name, importance=moments), x, moments)
    assert np.all(ours <= losses(under_diagonal(x, name, moments), x, moments))


@every_format
def test_the_largest_values_come_back(isa, name):
    largest = {"MXFP4": 2.0**127, "NVFP4": 2688}.get(name, 65504)
    x = normal(3, 256)
    x *= np.float32(largest / 1.001 / np.abs(x).max())
    assert gain(cpu.quantize(x, name, importance=true_moments()), x, *[true_moments()] * 2) <= 1


@every_format
def test_a_matrix_of_zeros_gives_the_blocks_of_its_diagonal(name):
    x, zeros = normal(33, 512), np.zeros((512, 512), np.float32)
    expected = under_diagonal(x, name, zeros)
    np.testing.assert_array_equal(cpu.quantize(x, name, importance=zeros).data, expected.data)


@pytest.mark.parametrize("name", ["MXFP4", "NVFP4", "TQ1_0", "Q1_0"])
def test_values_that_the_format_holds_are_kept(name):
    x = dequantized(random_blocks(name, (8,), 256 // gg.base._TYPES[name][1]), name)
    q = cpu.quantize(x, name, importance=true_moments())
    np.testing.assert_array_equal(dequantized(q.data, name), x)


@some_formats
def test_a_column_that_is_always_zero_stays_near_its_source(name):
    x, seen = normal(64, 256), inputs(2048)
    seen[:, 5::7] = seen[:, 64:96] = 0
    moments, dead = moments_of(seen), ~seen.any(axis=0)
    q = cpu.quantize(x, name, importance=moments)
    error, plain = (dequantized(each.data, name) - x for each in (q, cpu.quantize(x, name)))
    assert error[:, dead].std() < 1.35 * plain[:, dead].std()
    assert gain(q, x, moments, moments) < 0.8


@some_formats
def test_one_channel_a_thousand_times_the_others(name):
    x, sizes = normal(64, 256), np.ones(256, np.float32)
    sizes[77] = 1000
    seen, judged = (moments_of(inputs(4096, seed=seed) * sizes) for seed in (4, 5))
    assert gain(cpu.quantize(x, name, importance=seen), x, seen, judged) < 0.66


@some_formats
@pytest.mark.parametrize("tokens", [1, 16, 200])
@pytest.mark.parametrize("mix", [mixing(256), np.eye(256, dtype=np.float32)], ids=["real", "white"])
def test_fewer_tokens_than_columns_do_no_harm_on_other_inputs(name, tokens, mix):
    x, seen = normal(128, 256), moments_of(normal(tokens, 256, seed=4) @ mix)
    q = cpu._quantize_factored(x, name, cpu._factor(seen, tokens))
    assert gain(q, x, seen, mix.T @ mix) <= 1.01


def test_a_singular_matrix_takes_the_error_where_it_costs_nothing():
    x, moments = normal(32, 256), moments_of(normal(32, 256, seed=4))
    assert gain(cpu.quantize(x, "Q4_0", importance=moments), x, moments, moments) < 0.1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_singular_matrix_that_rounding_has_made_indefinite(dtype):
    x, moments = normal(32, 512), moments_of(inputs(40, 512) + 1).astype(dtype)
    assert np.linalg.eigvalsh(moments.astype(np.float64))[0] < 0
    assert gain(cpu.quantize(x, "Q4_K", importance=moments), x, moments, moments) < 0.5


def test_only_the_symmetric_part_and_the_ratios_matter():
    x, moments = normal(8, 256), true_moments()
    moments = np.triu(moments) + np.triu(moments, 1).T
    expected = cpu.quantize(x, "Q4_K", importance=moments).data
    folded = np.triu(moments) + np.triu(moments, 1)
    for same in (folded, folded.T, moments * 2**-80, moments * 2.0**100):
        np.testing.assert_array_equal(cpu.quantize(x, "Q4_K", importance=same).data, expected)


@pytest.mark.parametrize("width", [32, 96, 576])
def test_a_rows_bytes_depend_on_no_other_row_and_no_thread(width):
    x, moments = normal(3, 50, width), true_moments(width)
    cpu.set_num_threads(1)
    whole = cpu.quantize(x, "Q5_1", importance=moments)
    assert gain(whole, x, moments, moments) < 0.85
    one = cpu.quantize(x[2, 49], "Q5_1", importance=moments)
    np.testing.assert_array_equal(one.data, whole.data[2, 49])
    cpu.set_num_threads(5)
    np.testing.assert_array_equal(cpu.quantize(x, "Q5_1", importance=moments).data, whole.data)


@settings(max_examples=30)
@given(
    layouts=st.tuples(any_layout, any_layout),
    dtype=st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16]),
    shape=st.sampled_from([(96,), (35, 96), (3, 1, 5, 96)]),
)
def test_any_layout_and_type_gives_the_bytes_of_its_float32_values(layouts, dtype, shape):
    x, moments = normal(*shape).astype(dtype), true_moments(96).astype(dtype)
    expected = cpu.quantize(x.astype(np.float32), "IQ4_NL", importance=moments.astype(np.float32))
    out = gg.Quantized(np.zeros(expected.data.shape[::-1], np.uint8).T, "IQ4_NL")
    actual = cpu.quantize(
        layouts[0].place(x), "IQ4_NL", importance=layouts[1].place(moments), out=out
    )
    assert actual is out
    np.testing.assert_array_equal(out.data, expected.data)


@pytest.mark.parametrize("shape", [(0, 256), (3, 0), (2, 0, 256)])
def test_empty_arrays(shape):
    moments = np.eye(shape[-1], dtype=np.float32)
    q = cpu.quantize(np.zeros(shape, np.float32), "Q4_K", importance=moments)
    assert (q.shape, q.nbytes) == (shape, 0)


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc's fenv")
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_float_settings_change_nothing(setting):
    x, moments = normal(4, 256), true_moments() * np.float32(1e-36)
    with float_environment(setting):
        actual = cpu.quantize(x, "Q4_K", importance=moments)
    np.testing.assert_array_equal(actual.data, cpu.quantize(x, "Q4_K", importance=moments).data)


@every_format
def test_c_gives_the_same_bytes(name):
    x, moments = normal(5, 512).astype(np.float16)[:, :256], true_moments()
    expected = cpu.quantize(x, name, importance=moments).data
    z = np.zeros_like(expected)
    assert call("quantize_moments", x, "float16", 5, 256, 1024, moments, z, name, None) == 0
    np.testing.assert_array_equal(z, expected)


def changed(moments, index, value):
    moments = moments.copy()
    moments[index] = value
    return moments


EYE = np.eye(64, dtype=np.float32)


@pytest.mark.parametrize(
    ("moments", "error", "message"),
    [
        (EYE[:32, :32], ValueError, "has shape (32, 32); expected (64,) or (64, 64)"),
        (EYE[:32], ValueError, "has shape (32, 64)"),
        (EYE[None], ValueError, "has shape (1, 64, 64)"),
        (np.eye(64), TypeError, "importance is float64"),
        (changed(EYE, (3, 60), np.nan), ValueError, "importance[3, 60] is nan"),
        (changed(EYE, ([60, 63], 3), -np.inf), ValueError, "importance[60, 3] is -inf"),
        (changed(EYE, (9, 9), -1), ValueError, "importance[9, 9] is -1"),
        (changed(EYE, (5, 40), 3e38), ValueError, "not positive semi-definite"),
        (2 - EYE, ValueError, "not positive semi-definite"),
        (1 - EYE, ValueError, "not positive semi-definite"),
    ],
)
def test_a_bad_matrix_says_what_is_wrong_and_leaves_out_alone(moments, error, message):
    out = gg.Quantized(np.full((2, 36), 7, np.uint8), "Q4_0")
    with pytest.raises(error, match=f"quantize: .*{re.escape(message)}"):
        cpu.quantize(normal(2, 64), "Q4_0", importance=moments, out=out)
    assert np.all(out.data == 7)


def test_a_bad_value_is_named_and_leaves_out_alone():
    out = gg.Quantized(np.full((40, 36), 7, np.uint8), "Q4_0")
    for bad, error in ((np.nan, ValueError), (1e9, OverflowError)):
        with pytest.raises(error, match=re.escape("x[39, 2] is")):
            cpu.quantize(changed(normal(40, 64), (39, 2), bad), "Q4_0", importance=EYE, out=out)
    assert np.all(out.data == 7)


@every_format
def test_one_factor_serves_every_format_and_reports_each_rows_error(name):
    x, moments = normal(40, 256), true_moments() * 1000
    x[7] = 0
    errors = np.empty(40, np.float32)
    q = cpu._quantize_factored(x, name, cpu._factor(moments, 0), errors=errors)
    np.testing.assert_array_equal(q.data, cpu.quantize(x, name, importance=moments).data)
    np.testing.assert_allclose(errors, losses(q, x, moments), rtol=1e-4)


def test_a_factor_solves_for_its_damped_matrix(isa):
    x, moments = normal(2, 20, 96), true_moments(96).astype(np.float64) * 1000
    damping = 0.02 * np.sort(np.diag(moments))[47] + np.diag(moments) / 4096
    expected = x @ np.linalg.inv(moments + np.diag(damping))
    actual = cpu._solve_factored(x, cpu._factor(moments.astype(np.float32), 0))
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_a_factor_of_another_width_or_of_nothing_is_refused():
    factor = cpu._factor(EYE, 0)
    for width, wrong in ((96, factor), (64, np.full_like(factor, 1e9)), (64, factor[::-1])):
        with pytest.raises(ValueError, match="factor is not that of a matrix for rows of"):
            cpu._quantize_factored(normal(2, width), "Q4_0", wrong)


@linux_only
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_the_factoring_and_the_sweep(threads):
    """Left alone, each would take many seconds, and then write its last row."""
    code = """
        import signal
        import numpy as np
        import gg
        from gg import cpu
        cpu.set_isa("scalar")
        for rows, width in ((1, 8192), (2**15, 512)):
            x, moments = (np.broadcast_to(np.float32(1), (n, width)) for n in (rows, width))
            out = gg.Quantized(np.zeros((rows, width // 256 * 84), np.uint8), "Q2_K")
            def once_started(*_):
                if rows == 1 or out.data[0].any():
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    raise KeyboardInterrupt
            signal.signal(signal.SIGALRM, once_started)
            signal.setitimer(signal.ITIMER_REAL, 0.3, 0.02)
            try:
                cpu.quantize(x, "Q2_K", importance=moments, out=out)
            except KeyboardInterrupt:
                print("interrupted", out.data[-1].any())
    """
    assert run_python(code, GG_NUM_THREADS=str(threads)).split() == ["interrupted", "False"] * 2


@linux_only
def test_it_needs_little_memory_beyond_half_the_matrix():
    code = """
        import numpy as np
        from gg import cpu
        from resident_memory import peak_growth
        cpu.set_num_threads(2)
        x, moments = np.ones((64, 3072), np.float32), np.ones((3072, 3072), np.float16).T
        print(peak_growth(lambda: cpu.quantize(x, "Q4_0", importance=moments))[1])
    """
    assert int(run_python(code)) < 2 * 3072**2 + 8 * 2**20
