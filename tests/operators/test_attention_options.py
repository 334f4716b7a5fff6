"""attention's window, softcap and sinks, and caches in blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gg
from attention_cases import checked, column, operands, random_mask
from compare import assert_same_bits, assert_same_values, assert_within
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from float_formats import COMPUTE_TYPES, random_values
from gg import cpu
from layouts import any_layout
from processes import linux_only, run_python
from weights import values_of

BLOCKS = ["Q8_0", "Q4_0"]
every_format = pytest.mark.parametrize("name", BLOCKS)


def test_a_window_of_one_gives_each_querys_own_value(isa):
    q, k, v = operands(2, 2, 300, 333, 8)
    assert_same_bits(cpu.attention(q, k, v, causal=True, window=1), v[:, 33:])


def test_a_window_counts_the_querys_own_position(isa):
    ones = column(1, 1, 1, 1)
    result = cpu.attention(ones, ones, column(2, 4, 8, 16), causal=True, window=np.int8(2))
    assert result.ravel().tolist() == [2, 3, 6, 12]


@pytest.mark.parametrize("window", [300, 301, 2**63, 10**30])
def test_a_window_that_holds_all_the_keys_changes_no_bit(isa, window):
    q, k, v = operands(2, 1, 310, 300, 8)
    plain = cpu.attention(q, k, v, causal=True)
    assert_same_bits(cpu.attention(q, k, v, causal=True, window=window), plain)


@pytest.mark.parametrize("window", [2, 31, 128, 129, 400])
@pytest.mark.parametrize("dtype", ["float16", "Q8_0"])
def test_a_window_has_the_bits_of_its_mask_whole_and_in_pieces(isa, dtype, window):
    keys = 1100
    q, k, v = operands(2, 1, 290, keys, 32, dtype=dtype)
    whole = checked(q, k, v, causal=True, window=window)
    early = np.tri(290, keys, keys - 290 - window, dtype=bool)
    assert_same_bits(whole, cpu.attention(q, k, v, causal=True, mask=~early))
    for start, end in [(0, 7), (7, 100), *((i, i + 1) for i in range(100, 290, 5))]:
        seen = np.s_[:, : keys - 290 + end]
        piece = cpu.attention(q[:, start:end], k[seen], v[seen], causal=True, window=window)
        assert_same_bits(piece, whole[:, start:end])


@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
@pytest.mark.parametrize("position", [0, 100, 131])
def test_a_nan_spoils_only_the_windows_that_hold_it(isa, operand, position):
    arrays = operands(2, 1, 200, 200, 8)
    expected = cpu.attention(*arrays, causal=True, window=20)
    arrays[operand][:, position] = expected[:, position : position + 20] = np.nan
    assert_same_values(cpu.attention(*arrays, causal=True, window=20), expected)


@linux_only
def test_keys_outside_every_window_are_never_read():
    code = """
        import gg
        from attention_cases import operands
        from gg import cpu
        from unreadable import with_unreadable

        def hide(cache, count):
            if isinstance(cache, gg.Quantized):
                return gg.Quantized(hide(cache.data, count), cache.format)
            return with_unreadable(cache[0], range(count))[None]

        for dtype in ("float32", "float16", "Q8_0", "Q4_0"):
            for queries, window in ((1, 1), (1, 999), (3, 70), (50, 200)):
                q, k, v = operands(4, 1, queries, 149 + queries + window, 64, dtype=dtype)
                expected = cpu.attention(q, k, v, causal=True, window=window)
                k, v = (hide(each, 150) for each in (k, v))
                for threads in (1, 3):
                    cpu.set_num_threads(threads)
                    assert (cpu.attention(q, k, v, causal=True, window=window) == expected).all()
    """
    run_python(code)


def test_a_window_takes_no_time_for_the_keys_before_it():
    """It would take hours."""
    keys = np.broadcast_to(np.ones(64, np.float32), (1, 2**40, 64))
    for threads in (1, 4):
        cpu.set_num_threads(threads)
        assert_within(
            cpu.attention(keys[:, :2], keys, keys, causal=True, window=9000),
            np.ones((1, 2, 64)),
            2e-5,
        )


@pytest.mark.parametrize("softcap", [2.0**-126, 1e-3, 0.7, 5, 50, 1e4, 1e30, 3e38])
def test_softcap(isa, softcap):
    q, k, v = operands(2, 1, 9, 300, 16)
    q[:, 0] = 0
    checked(q, k, v, softcap=softcap, scale=2, mask=random_mask((9, 300), "float32"))


@pytest.mark.parametrize("softcap", [0.5, 30, 1000])
def test_the_cap_is_tanh_over_its_whole_range(isa, softcap):
    """The mask takes the exact capped score away again, so the two keys must weigh the same."""
    scores = np.float32(softcap * np.geomspace(1e-6, 30, 2000) * (-1) ** np.arange(2000))
    capped = softcap * np.tanh(scores.astype(np.float64) / softcap)
    mask = np.stack([0 * capped, capped], axis=1)
    result = cpu.attention(column(*scores), column(1, 0), column(1, -1), mask=mask, softcap=softcap)
    assert_within(result.ravel(), 0 * capped, (8 * np.abs(capped) + 4) * 2.0**-24)


def test_the_cap_holds_infinite_scores_and_comes_before_the_mask(isa):
    k, v = column(np.inf, 1e30, -np.inf, np.nan), column(1, 3, 8, 100)
    mask = np.float32([0, 0, 200, -np.inf])
    assert cpu.attention(column(1), k, v, mask=mask, softcap=100).item() == pytest.approx(4)
    assert np.isnan(cpu.attention(column(1), k, v, softcap=100))


def test_a_sink_takes_its_share_and_has_no_value(isa):
    q, k, v = np.zeros((2, 1, 1), np.float32), column(1, 1, 1), column(4, 8, 12)
    assert cpu.attention(q, k, v, sinks=[0, np.log(5)]).ravel() == pytest.approx([6, 3])


def test_a_sink_of_minus_infinity_changes_no_bit(isa):
    q, k, v = operands(4, 2, 310, 300, 8)
    sinks = np.full(4, -np.inf, np.float32)
    assert_same_bits(
        cpu.attention(q, k, v, causal=True, sinks=sinks), checked(q, k, v, causal=True)
    )


@pytest.mark.parametrize("sink", [-1e30, 0, 1e30])
@pytest.mark.parametrize("keys", [0, 3])
def test_a_query_with_a_sink_and_no_key_gives_zeros(isa, sink, keys):
    result = checked(*operands(1, 1, 5, keys, 8), causal=True, sinks=np.float32([sink]))
    assert_same_bits(result[:, :2], np.zeros((1, 2, 8), np.float32))


@every_format
@pytest.mark.parametrize("heads", [1, 2, 3, 4, 5, 6, 7, 13])
def test_blocks_have_the_bits_of_their_values(isa, name, heads):
    for size, value_size in ((32, 96), (128, 64), (160, 32)):
        q, k, v = operands(heads, 1, 1, 300, size, value_size, name)
        wide = [values_of(each).astype(np.float32) for each in (k, v)]
        for keys in (1, 7, 8, 17, 33, 127, 128, 129, 300):
            expected = cpu.attention(q, wide[0][:, :keys], wide[1][:, :keys])
            assert_same_bits(cpu.attention(q, k[:, :keys], v[:, :keys]), expected)


@every_format
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("scale", [0x7C00, 0xFFFF], ids=["infinite", "nan"])
def test_hidden_blocks_change_no_bit(isa, name, queries, scale):
    q, k, v = operands(4, 2, queries, 300, 64, dtype=name)
    mask = random_mask(300, "bool")
    expected = checked(q, k, v, mask=mask)
    k.data[:, ~mask, :2] = v.data[:, ~mask, :2] = list(scale.to_bytes(2, "little"))
    assert_same_bits(cpu.attention(q, k, v, mask=mask), expected)


@settings(max_examples=100)
@given(
    heads=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    lengths=st.tuples(st.sampled_from([1, 2, 19, 140]), st.sampled_from([0, 1, 33, 150, 420])),
    sizes=st.tuples(*[st.sampled_from([32, 64, 96])] * 2),
    types=st.tuples(st.sampled_from(COMPUTE_TYPES), st.sampled_from([*BLOCKS, *COMPUTE_TYPES])),
    mask=st.sampled_from([None, "bool", "float32"]),
    window=st.none() | st.integers(1, 300),
    softcap=st.sampled_from([None, 1.5, 50]),
    sinks=st.sampled_from([None, *COMPUTE_TYPES]),
    layouts=st.tuples(*[any_layout] * 3),
)
def test_all_options_together_in_any_layout(
    heads, lengths, sizes, types, mask, window, softcap, sinks, layouts
):
    q, k, v = operands(heads[0] * heads[1], heads[0], *lengths, *sizes, types[1], (2,))
    q = cpu.cast(q, types[0])
    sinks = sinks and random_values(q.shape[1], sinks, seed=5)
    mask = mask and random_mask(lengths, mask)
    options = {"causal": True, "window": window, "softcap": softcap, "mask": mask}
    expected = checked(q, k, v, sinks=sinks, **options)
    k, v = (
        gg.Quantized(layout.place(each.data), types[1])
        if types[1] in BLOCKS
        else layout.place(each)
        for layout, each in zip(layouts, (k, v), strict=False)
    )
    sinks = None if sinks is None else layouts[2].place(sinks)
    assert_same_bits(cpu.attention(q, k, v, sinks=sinks, **options), expected)


@pytest.mark.parametrize("dtype", ["float16", *BLOCKS])
@pytest.mark.parametrize(
    ("queries", "keys", "window"),
    [(1, 9001, 3000), (1, 8300, 4100), (3, 5000, 900), (400, 900, 77)],
)
def test_options_give_the_same_bits_at_any_thread_count(dtype, queries, keys, window):
    q, k, v = operands(4, 1, queries, keys, 64, dtype=dtype)
    options = {"causal": True, "window": window, "softcap": 3, "sinks": np.float32([1, 2, 3, 9])}
    cpu.set_num_threads(1)
    expected = checked(q, k, v, **options)
    for threads in (2, 3, 7):
        cpu.set_num_threads(threads)
        assert_same_bits(cpu.attention(q, k, v, **options), expected)


def test_out_may_overlap_the_sinks():
    q, k, v = operands(4, 4, 30, 30, 8)
    out = random_values(q.shape, "float32", seed=4)
    expected = cpu.attention(q, k, v, sinks=out[0, 0, :4])
    assert_same_bits(cpu.attention(q, k, v, sinks=out[0, 0, :4], out=out), expected)


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc on x86-64 or AArch64")
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_float_settings_change_no_option(isa, setting):
    q, k, v = operands(2, 1, 5, 100, 32, dtype="Q4_0")
    options = {"softcap": 0.3, "sinks": np.float16([0.1, 3])}
    with float_environment(setting):
        result = cpu.attention(q, k, v, **options)
    assert_same_bits(result, cpu.attention(q, k, v, **options))


def blocks(name, *shape):
    return cpu.quantize(np.ones(shape, np.float32), name)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"window": 2, "causal": False}, ValueError, "window needs causal=True"),
        ({"window": 0}, ValueError, "window is 0; expected at least 1"),
        ({"window": -1}, ValueError, "window is -1"),
        ({"window": 2.0}, TypeError, "window is 2.0; expected an integer"),
        ({"window": True}, TypeError, "window is True"),
        ({"window": (2, 0)}, TypeError, r"window is \(2, 0\)"),
        ({"softcap": 0}, ValueError, "softcap is 0.*None for no cap"),
        ({"softcap": -1}, ValueError, "softcap is -1"),
        ({"softcap": 1e-60}, ValueError, "softcap is 1e-60"),
        ({"softcap": np.nan}, ValueError, "softcap is nan"),
        ({"softcap": np.inf}, ValueError, "softcap is inf"),
        ({"softcap": "1"}, TypeError, "softcap"),
        ({"sinks": np.ones(1, np.float32)}, ValueError, r"sinks has shape \(1,\); expected \(2,\)"),
        ({"sinks": np.ones((2, 1), np.float32)}, ValueError, r"sinks has shape \(2, 1\)"),
        ({"sinks": np.ones(2)}, TypeError, "sinks is float64"),
        ({"q": blocks("Q8_0", 2, 3, 32)}, TypeError, "q is Q8_0"),
        ({"k": blocks("Q5_0", 1, 5, 32)}, TypeError, "k is Q5_0.*Q8_0 or Q4_0"),
        ({"v": blocks("Q4_0", 1, 5, 32)}, TypeError, "k is Q8_0 and v is Q4_0"),
        ({"v": np.ones((1, 5, 32), np.float16)}, TypeError, r'quantize\(v, "Q8_0"\)'),
        ({"k": blocks("Q8_0", 1, 5, 64)}, ValueError, r"k \(1, 5, 64\) and v \(1, 5, 32\)"),
    ],
)
def test_bad_options_are_named_and_out_is_untouched(change, error, words):
    arguments = dict(zip("qkv", operands(2, 1, 3, 5, 32, dtype="Q8_0"), strict=True))
    arguments |= {"out": np.full((2, 3, 32), 7, np.float32), "causal": True, **change}
    q, k, v = map(arguments.pop, "qkv")
    with pytest.raises(error, match=words):
        cpu.attention(q, k, v, **arguments)
    assert (arguments["out"] == 7).all()
