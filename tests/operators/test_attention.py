"""attention against float64, and the promise that a query's bits depend on its own data alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attention_cases import checked, column, operands, random_mask
from compare import assert_same_bits, assert_within
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from float_formats import COMPUTE_TYPES, exact, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside
from processes import linux_only, run_python

every_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)
MASK_TYPES = ["bool", "float64", *COMPUTE_TYPES]
REPRODUCIBLE_ISAS = [name for name in cpu.available_isas() if name not in ("sse2", "scalar")]


def test_one_causal_query_is_the_last_position(isa):
    assert cpu.attention(column(1), column(1, 1, 1), column(1, 2, 3), causal=True).item() == 2


@pytest.mark.parametrize("mask", [[True, False], [0, -np.inf]])
def test_a_masked_nan_has_no_effect(isa, mask):
    result = cpu.attention(column(1), column(1, np.nan), column(5, np.nan), mask=np.array(mask))
    assert result.item() == 5


def test_neighbouring_query_heads_share_a_key_head(isa):
    q, k = np.ones((4, 1, 1), np.float32), np.ones((2, 1, 1), np.float32)
    assert cpu.attention(q, k, column(0, 1).reshape(2, 1, 1)).ravel().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("kind", MASK_TYPES)
@pytest.mark.parametrize("keys", [0, 1, 300])
def test_a_query_that_sees_nothing_gives_zeros(isa, kind, keys):
    q, k, v = operands(2, 1, 9, keys, 8)
    mask = random_mask((9, keys), kind)
    mask[4] = False if kind == "bool" else -np.inf
    q[:, 4] = np.nan
    assert_same_bits(checked(q, k, v, mask=mask)[:, 4], np.zeros((2, 8), np.float32))


def test_causal_queries_before_the_first_key_give_zeros(isa):
    result = checked(*operands(2, 2, 300, 3, 8), causal=True)
    assert not result[:, :297].any()


@every_type
@pytest.mark.parametrize("queries", [1, 15])
def test_every_head_size(isa, dtype, queries):
    for size in [*range(1, 70), 80, 96, 128, 192, 256, 577]:
        checked(*operands(2, 1, queries, 37, size, 1 + size * 7 % 131, dtype), causal=True)


@every_type
@pytest.mark.parametrize("heads", [1, 2, 3, 4, 5, 6, 7, 13])
def test_one_query_on_every_length_of_cache(isa, dtype, heads):
    q, k, v = operands(heads, 1, 1, 900, 64, dtype=dtype)
    for keys in [*range(1, 36), 63, 64, 65, 127, 128, 129, 384, 385, 900]:
        checked(q, k[:, :keys], v[:, :keys], causal=True)


@every_type
@pytest.mark.parametrize("q_type", COMPUTE_TYPES)
def test_a_narrow_result_is_the_float32_one_rounded_once(isa, q_type, dtype):
    _, k, v = operands(6, 2, 70, 270, 24, dtype=dtype)
    q = random_values((6, 70, 24), q_type)
    wide = cpu.attention(*(cpu.cast(each, "float32") for each in (q, k, v)), causal=True)
    assert_same_bits(checked(q, k, v, causal=True), rounded(exact(wide), q_type))


@pytest.mark.parametrize("scale", [0.0, 1.0, -0.3, 40.0, 1e-30])
def test_scale(isa, scale):
    checked(*operands(2, 1, 9, 300, 16), scale=scale, mask=random_mask((9, 300), "float32"))


@pytest.mark.parametrize("kind", MASK_TYPES)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [(), (290,), (20, 1), (4, 1, 290), (2, 1, 1, 290), (2, 4, 20, 290)]
)
def test_masks_broadcast_and_combine_with_causal(isa, kind, causal, shape):
    mask = random_mask(shape, kind)
    checked(*operands(4, 2, 20, 290, 8, batch=(2,)), mask=np.asarray(mask), causal=causal)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_finite_mask_hides_nothing(isa, dtype):
    mask = np.full(2, np.finfo(dtype).min)
    assert cpu.attention(column(0), column(1, 1), column(1, 3), mask=mask).item() == 2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("score", [-2e32, -3e38, 2e32, 3e38])
@pytest.mark.parametrize("keys", [2, 300])
def test_a_finite_mask_on_a_huge_score_does_not_overflow(isa, dtype, score, keys):
    mask = np.full(keys, np.copysign(np.finfo(dtype).max, score), dtype)
    k, v = column(*[score] * keys), column(*[1, 3] * (keys // 2))
    assert cpu.attention(column(1), k, v, mask=mask).item() == pytest.approx(2, abs=6e-5)
    mask[::2] = -np.inf
    assert cpu.attention(column(1), k, v, mask=mask).item() == pytest.approx(3, abs=6e-5)


@every_type
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("kind", ["bool", "float32"])
@pytest.mark.parametrize("queries", [1, 40])
def test_hidden_keys_and_values_change_no_bit(isa, dtype, poison, kind, queries):
    q, k, v = operands(4, 2, queries, 700, 40, dtype=dtype)
    mask = random_mask(700, kind)
    mask[:3] = mask[128:390] = mask[650:] = False if kind == "bool" else -np.inf
    expected = checked(q, k, v, mask=mask)
    hidden = ~mask if kind == "bool" else mask == -np.inf
    k[:, hidden] = v[:, hidden] = poison
    assert_same_bits(cpu.attention(q, k, v, mask=mask), expected)


@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
@pytest.mark.parametrize("position", [0, 100, 131, 199])
def test_a_nan_spoils_the_queries_that_see_it_and_no_other(isa, operand, position):
    arrays = operands(2, 1, 200, 200, 8)
    expected = cpu.attention(*arrays, causal=True)
    arrays[operand][:, position] = np.nan
    result = cpu.attention(*arrays, causal=True)
    assert_same_bits(result[:, :position], expected[:, :position])
    assert np.isnan(result[:, position:]).all()


@pytest.mark.parametrize("size", [3e38, 1e-37])
def test_values_at_either_end_of_float32(isa, size):
    q, k, v = operands(1, 1, 20, 500, 8)
    checked(q / 100, k, np.float32(size) * (np.abs(v) / np.abs(v).max() / 2 + 0.5))


@pytest.mark.parametrize("slope", [0.0, 1e-5, -1e-5])
def test_the_error_does_not_grow_over_a_million_keys(isa, slope):
    k = (np.arange(1_000_003, dtype=np.float32) * np.float32(slope)).reshape(1, -1, 1)
    checked(column(1), k, np.broadcast_to(np.float32(0.7), k.shape))


def test_huge_scores_pick_one_value(isa):
    q, k, v = operands(1, 1, 9, 400, 8)
    best = (exact(q[0]) @ exact(k[0]).T).argmax(axis=1)
    assert_same_bits(cpu.attention(q, k, v, scale=1e30)[0], v[0, best])


@settings(max_examples=120)
@given(
    batch=st.sampled_from([(), (1,), (2,)]),
    heads=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    lengths=st.tuples(st.sampled_from([1, 2, 5, 19]), st.sampled_from([1, 7, 33, 64, 150])),
    sizes=st.tuples(*[st.sampled_from([1, 3, 8, 32, 44])] * 2),
    types=st.tuples(*[st.sampled_from(COMPUTE_TYPES)] * 2, st.sampled_from([None, *MASK_TYPES])),
    causal=st.booleans(),
    layouts=st.tuples(*[any_layout] * 5),
)
def test_any_layout_gives_the_same_bits(isa, batch, heads, lengths, sizes, types, causal, layouts):
    q, k, v = operands(heads[0] * heads[1], heads[0], *lengths, *sizes, types[1], batch)
    q = cpu.cast(q, types[0])
    mask = types[2] and random_mask((*q.shape[:-1], lengths[1]), types[2])
    expected = checked(q, k, v, mask=mask, causal=causal)
    q, k, v = (layout.place(each) for layout, each in zip(layouts, (q, k, v), strict=False))
    if mask is not None:
        is_boolean = mask.dtype == bool
        mask = (
            layouts[3].place(mask.view("u1")).view(bool) if is_boolean else layouts[3].place(mask)
        )
    out = layouts[4].blank(expected.shape, expected.dtype)
    assert cpu.attention(q, k, v, mask=mask, causal=causal, out=out) is out
    assert_same_bits(out, expected)
    assert wrote_only_inside(out)
    assert_same_bits(cpu.attention(q, k, v, mask=mask, causal=causal), expected)


def test_many_leading_axes_and_broadcast_keys(isa):
    q, k, v = operands(2, 1, 3, 5, 8, batch=(2, 3, 1, 2))
    checked(q.swapaxes(0, 3), np.broadcast_to(k[:1], k.shape), v[::-1], mask=k[..., :1, :5] > 0)


@every_type
def test_a_prompt_whole_in_pieces_and_token_by_token(isa, dtype):
    q, k, v = operands(6, 2, 420, 420, 32, dtype=dtype)
    whole = checked(q, k, v, causal=True)
    for step in (1, 3, 101):
        ends = [*range(step, 420, step), 420]
        pieces = [
            cpu.attention(q[:, start:end], k[:, :end], v[:, :end], causal=True)
            for start, end in zip([0, *ends], ends, strict=False)
        ]
        assert_same_bits(np.concatenate(pieces, axis=1), whole)


def test_padding_changes_no_bit(isa):
    lengths = [1, 17, 128, 129, 300]
    q, k, v = operands(2, 2, 300, 300, 32, batch=(5,))
    padded = checked(q, k, v, mask=np.arange(300) < np.reshape(lengths, (5, 1, 1, 1)))
    for index, length in enumerate(lengths):
        alone = cpu.attention(*(each[index, :, :length] for each in (q, k, v)))
        assert_same_bits(padded[index, :, :length], alone)


@pytest.mark.parametrize(
    "shape", [(4, 1, 1, 9001, 64), (9, 3, 1, 3000, 64), (2, 1, 3, 5000, 32), (3, 3, 333, 450, 24)]
)
def test_the_same_bits_at_any_thread_count_and_on_each_instruction_set(shape):
    q, k, v = operands(*shape, dtype="float16")
    options = {"causal": True, "mask": random_mask(shape[3], "float32")}
    cpu.set_num_threads(1)
    expected = checked(q, k, v, **options)
    for name in REPRODUCIBLE_ISAS or [cpu.isa()]:
        cpu.set_isa(name)
        for threads in (1, 2, 3, 7):
            cpu.set_num_threads(threads)
            assert_same_bits(cpu.attention(q, k, v, **options), expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("target", ["q", "k", "v", "mask", "q reversed"])
def test_out_may_overlap_any_input(threads, target):
    cpu.set_num_threads(threads)
    q, k, v = operands(2, 2, 260, 260, 260)
    mask = random_values(q.shape, "float32", seed=4)
    expected = cpu.attention(q, k, v, mask=mask)
    out = {"q": q, "k": k, "v": v, "mask": mask, "q reversed": q[:, ::-1]}[target]
    assert_same_bits(cpu.attention(q, k, v, mask=mask, out=out), expected)


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc on x86-64 or AArch64")
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_float_settings_change_no_bit(isa, setting):
    q, k, v = operands(2, 1, 20, 300, 24)
    v[..., 0] = 1e-40
    for options in ({}, {"scale": 0.1}):
        with float_environment(setting):
            result = cpu.attention(q, k, v, **options)
        assert_same_bits(result, cpu.attention(q, k, v, **options))


def test_the_result_lies_as_q_does():
    q, k, v = operands(3, 3, 5, 5, 8, 4)
    by_token = np.ascontiguousarray(q.swapaxes(0, 1)).swapaxes(0, 1)
    assert checked(by_token, k, v).swapaxes(0, 1).flags.c_contiguous
    assert checked(q, k, v).flags.c_contiguous


@pytest.mark.parametrize("axis", range(6))
def test_empty_axes(axis):
    batch, heads, queries, keys, size, value_size = (0 if i == axis else 2 for i in range(6))
    q = np.ones((batch, heads, queries, size), np.float32)
    k, v = (np.ones((batch, heads, keys, n), np.float32) for n in (size, value_size))
    expected = np.full((batch, heads, queries, value_size), keys > 0, np.float32)
    assert_same_bits(cpu.attention(q, k, v), expected)


def test_it_agrees_with_torch_and_takes_its_tensors():
    torch = pytest.importorskip("torch")
    q, k, v = map(torch.from_numpy, operands(6, 2, 50, 50, 16, batch=(2,)))
    mask = torch.from_numpy(random_mask((2, 1, 50, 50), "bool") | np.eye(50, dtype=bool))
    theirs = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    assert_within(cpu.attention(q, k, v, mask=mask), theirs.double().numpy(), 1e-4)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(5, 8), (7, 8), (7, 8)], "heads"),
        ([(4, 5, 8), (3, 7, 8), (3, 7, 8)], "multiple"),
        ([(2, 5, 8), (4, 7, 8), (4, 7, 8)], "multiple"),
        ([(2, 5, 8), (0, 7, 8), (0, 7, 8)], "multiple"),
        ([(4, 5, 8), (2, 7, 9), (2, 7, 8)], "last axis"),
        ([(4, 5, 8), (2, 7, 8), (2, 6, 8)], "keys"),
        ([(4, 5, 8), (2, 7, 8), (1, 7, 8)], "heads"),
        ([(2, 4, 5, 8), (3, 2, 7, 8), (3, 2, 7, 8)], "leading"),
        ([(2, 4, 5, 8), (2, 7, 8), (2, 7, 8)], "leading"),
    ],
)
def test_a_wrong_shape_gets_all_three_shapes(shapes, words):
    with pytest.raises(ValueError, match=words) as caught:
        cpu.attention(*(np.ones(shape, np.float32) for shape in shapes))
    assert all(str(shape) in str(caught.value) for shape in shapes)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"q": np.ones((2, 3, 8))}, TypeError, "q is float64"),
        ({"v": np.ones((1, 5, 8), np.float16)}, TypeError, "k is float32.* v is float16"),
        ({"mask": np.ones(5, np.int64)}, TypeError, r"mask is int64.*astype\(bool\)"),
        ({"mask": np.ones(5, np.uint8)}, TypeError, "mask is uint8"),
        ({"mask": np.ones((5, 3), bool)}, ValueError, r"mask.*\(5, 3\).*\(2, 3, 5\)"),
        ({"mask": np.ones((2, 2, 3, 5), bool)}, ValueError, r"mask.*\(2, 2, 3, 5\)"),
        ({"scale": np.nan}, ValueError, "scale"),
        ({"scale": 1e39}, ValueError, "scale"),
        ({"scale": "1"}, TypeError, "scale"),
        ({"out": np.full((2, 3, 5), 7, np.float32)}, ValueError, r"out.*\(2, 3, 8\)"),
        ({"out": np.full((2, 3, 8), 7, np.float16)}, TypeError, "out"),
    ],
)
def test_bad_arguments_are_named_and_out_is_untouched(change, error, words):
    arguments = dict(zip("qkv", operands(2, 1, 3, 5, 8), strict=True))
    arguments |= {"out": np.full((2, 3, 8), 7, np.float32), **change}
    q, k, v = map(arguments.pop, "qkv")
    with pytest.raises(error, match=words):
        cpu.attention(q, k, v, **arguments)
    assert (arguments["out"] == 7).all()


@linux_only
def test_16384_tokens_need_little_memory_even_on_many_threads():
    code = """
        import numpy as np
        from gg import cpu
        from resident_memory import peak_growth

        cpu.set_num_threads(128)
        q, k, v = np.ones((3, 1, 16384, 128), np.float16)
        mask = np.ones(16384, bool)
        print(peak_growth(lambda: cpu.attention(q, k, v, mask=mask, causal=True, out=q))[1])
    """
    assert int(run_python(code)) < 32 * 2**20
