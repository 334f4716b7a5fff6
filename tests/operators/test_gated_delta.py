"""gated_delta against float64, and the promise that no cut of a sequence changes a bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare import assert_same_bits, assert_within, half_step
from float_environment import IS_SUPPORTED, SETTINGS, float_environment
from float_formats import COMPUTE_TYPES, exact, name_of, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside
from processes import linux_only, run_python

NAMES = ["q", "k", "v", "decay", "beta", "state"]


def operands(heads, key_heads, tokens, size, value_size, batch=()):
    """As in a model: keys no longer than 1, decays below 0, and betas from 0 to 1."""
    rng = np.random.default_rng(0)
    q, k = rng.normal(size=(2, *batch, key_heads, tokens, size))
    k /= 1.01 * np.linalg.norm(k, axis=-1, keepdims=True)
    v = rng.normal(size=(*batch, heads, tokens, value_size))
    decay, beta = rng.random((2, *batch, heads, tokens))
    state = rng.normal(size=(*batch, heads, size, value_size))
    return [each.astype(np.float32) for each in (q, k, v, -(decay**4), beta, state)]


def reference(q, k, v, decay, beta, state, scale=None):
    """The float64 result and state, and the documented bound on each."""
    q, k, v, decay, beta, state = map(exact, (q, k, v, decay, beta, state))
    q, k = (np.repeat(each, v.shape[-3] // each.shape[-3], axis=-3) for each in (q, k))
    scale = 1 / np.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    result, bound = np.empty_like(v), np.empty_like(v)
    drift = np.zeros((*v.shape[:-2], v.shape[-1]))
    for t in range(v.shape[-2]):
        keep, key, value = np.exp(decay[..., t, None]), k[..., t, :, None], v[..., t, :]
        state = keep[..., None] * state
        size = np.linalg.norm(state, axis=-2) + np.abs(value)
        drift = keep * drift + (q.shape[-1] + 10) * 2.0**-24 * size
        state += key * (beta[..., t, None] * (value - (key * state).sum(-2)))[..., None, :]
        result[..., t, :] = scale * (q[..., t, :, None] * state).sum(-2)
        bound[..., t, :] = 2 * abs(scale) * np.linalg.norm(q[..., t, :], axis=-1)[..., None] * drift
    return result, bound, state, drift[..., None, :]


def checked(*arrays, **options):
    """Gives the result and the new state, and leaves the old one."""
    expected, bound, expected_state, state_bound = reference(*arrays, **options)
    state = arrays[5].copy()
    result = cpu.gated_delta(*arrays[:5], state, **options)
    assert result.dtype.type is arrays[2].dtype.type
    rounding = half_step(np.abs(expected) + bound, name_of(result.dtype))
    assert_within(result, expected, bound + rounding)
    assert_within(state, expected_state, state_bound)
    return result, state


def tokens_of(arrays, part):
    return [each[:, part] for each in arrays[:5]]


def test_a_key_recalls_the_value_that_was_last_stored_under_it(isa):
    k = np.float32([[[1, 0], [0, 1], [1, 0]]])
    q = np.float32([[[1, 0], [1, 0], [1, 1]]])
    v, ones = np.float32([[[3], [5], [7]]]), np.ones((1, 3), np.float32)
    state = np.zeros((1, 2, 1), np.float32)
    assert cpu.gated_delta(q, k, v, 0 * ones, ones, state, scale=1).ravel().tolist() == [3, 3, 12]
    assert state.ravel().tolist() == [7, 5]


def test_neighbouring_heads_share_a_key_head(isa):
    q, ones = np.float32([2, 3]).reshape(2, 1, 1), np.ones((4, 1, 1), np.float32)
    result = cpu.gated_delta(q, 0 * q, ones, 0 * ones[:, 0], ones[:, 0], ones.copy())
    assert result.ravel().tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize("tokens", [1, 5])
def test_every_head_size(isa, tokens):
    for size in [*range(1, 36), 64, 96, 128, 256, 300]:
        checked(*operands(2, 1, tokens, size, 1 + size * 7 % 131))
        checked(*operands(2, 1, tokens, 1 + size * 7 % 31, size))


@pytest.mark.parametrize("scale", [0.0, 1.0, -0.3])
def test_scale(isa, scale):
    checked(*operands(2, 1, 9, 16, 16), scale=scale)


def test_the_error_stays_flat_over_a_long_sequence(isa):
    arrays = operands(1, 1, 4000, 32, 32)
    arrays[3][:] = 0
    expected = reference(*arrays)[0]
    assert_within(cpu.gated_delta(*arrays), expected, 1e-6 * np.abs(expected).max())


def test_the_state_decays_by_the_exponential(isa):
    decay = np.float32([*np.linspace(-87, 88, 3001), *-np.geomspace(1e-9, 1, 500)])[:, None]
    state = np.ones((len(decay), 1, 1), np.float32)
    cpu.gated_delta(state[:1], state[:1], state, decay, 0 * decay, state)
    expected = np.exp(exact(decay))
    fused = isa not in ("sse2", "scalar")
    assert_within(state[:, 0], expected, (4 + (0 if fused else abs(decay))) * 2.0**-24 * expected)


@pytest.mark.parametrize("decay", [-np.inf, -3e38, -100])
@pytest.mark.parametrize("poison", [1e30, np.inf, np.nan])
@pytest.mark.parametrize("position", [0, 3, 64, 69])
def test_a_steep_decay_clears_the_state_whatever_it_held(isa, decay, poison, position):
    arrays = operands(2, 1, 70, 8, 32)
    rest = tokens_of(arrays, np.s_[position:])
    expected, state = checked(*rest, np.zeros_like(arrays[5]))
    arrays[3][:, position], arrays[5][:] = decay, poison
    assert_same_bits(cpu.gated_delta(*arrays)[:, position:], expected)
    assert_same_bits(arrays[5], state)


def test_with_a_beta_of_zero_the_state_only_decays(isa):
    q, k, v, decay, beta, state = operands(2, 1, 9, 8, 40)
    assert_same_bits(checked(q, k, v, 0 * decay, 0 * beta, state)[1], state)
    expected = state * np.exp(exact(decay).sum(1))[:, None, None]
    assert_within(checked(q, k, v, decay, 0 * beta, state)[1], expected, 3e-6 * np.abs(expected))


def test_a_nan_value_spoils_its_own_column_from_its_token_on(isa):
    arrays = operands(2, 1, 9, 8, 40)
    expected, _ = checked(*arrays)
    arrays[2][1, 4, 7] = expected[1, 4:, 7] = np.nan
    np.testing.assert_array_equal(cpu.gated_delta(*arrays), expected)


@pytest.mark.parametrize("sizes", [(128, 128), (20, 37), (200, 160)])
def test_a_sequence_whole_in_pieces_and_token_by_token(isa, sizes):
    arrays = operands(2, 1, 70, *sizes)
    whole, final = checked(*arrays)
    for step in (1, 3, 65):
        state = arrays[5].copy()
        pieces = [
            cpu.gated_delta(*tokens_of(arrays, np.s_[start : start + step]), state)
            for start in range(0, 70, step)
        ]
        assert_same_bits(np.concatenate(pieces, axis=1), whole)
        assert_same_bits(state, final)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_result_is_the_float32_one_rounded_once(isa, dtype):
    *inputs, state = operands(2, 1, 70, 24, 100)
    narrow = [cpu.cast(each, dtype) for each in inputs]
    wide = cpu.gated_delta(*(cpu.cast(each, "float32") for each in narrow), state.copy())
    assert_same_bits(checked(*narrow, state)[0], rounded(exact(wide), dtype))


@settings(max_examples=120)
@given(
    batch=st.sampled_from([(), (1,), (2,)]),
    heads=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    tokens=st.sampled_from([1, 2, 7, 66]),
    sizes=st.tuples(*[st.sampled_from([1, 3, 8, 32, 44, 160])] * 2),
    types=st.tuples(*[st.sampled_from(COMPUTE_TYPES)] * 5),
    layouts=st.tuples(*[any_layout] * 7),
)
def test_any_types_and_layouts_give_the_same_bits(batch, heads, tokens, sizes, types, layouts):
    arrays = operands(heads[0] * heads[1], heads[0], tokens, *sizes, batch)
    arrays[:5] = map(cpu.cast, arrays, types)
    expected, state = checked(*arrays)
    placed = [layout.place(each) for layout, each in zip(layouts, arrays, strict=False)]
    out = layouts[6].blank(expected.shape, expected.dtype)
    assert cpu.gated_delta(*placed, out=out) is out
    assert_same_bits(out, expected)
    assert_same_bits(placed[5], state)
    assert wrote_only_inside(out)
    assert wrote_only_inside(placed[5])


@pytest.mark.parametrize("shape", [(1, 1, 90, 64, 128), (3, 1, 70, 64, 100), (32, 16, 1, 128, 128)])
def test_the_same_bits_at_any_thread_count_and_on_each_instruction_set(shape):
    *inputs, start = operands(*shape)
    cpu.set_num_threads(1)
    expected, final = checked(*inputs, start)
    for name in {*cpu.available_isas()} - {"sse2", "scalar"} or [cpu.isa()]:
        cpu.set_isa(name)
        for threads in (1, 2, 3, 7):
            cpu.set_num_threads(threads)
            state = start.copy()
            assert_same_bits(cpu.gated_delta(*inputs, state), expected)
            assert_same_bits(state, final)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("written", ["out", "state"])
@pytest.mark.parametrize("target", [*NAMES[:5], "v reversed"])
def test_out_or_the_state_may_overlap_any_input(threads, written, target):
    cpu.set_num_threads(threads)
    arrays = dict(zip(NAMES, operands(2, 2, 96, 96, 96), strict=True))
    name = target.split()[0]
    memory = arrays["state"].copy()
    if name in ("decay", "beta"):
        memory[:, -1] = arrays[name]
        arrays[name] = memory[:, -1]
    else:
        memory = arrays[name][:, ::-1] if "reversed" in target else arrays[name]
    arrays[written] = memory
    out = arrays.pop("out", None)
    copies = [each.copy() for each in arrays.values()]
    expected = cpu.gated_delta(*copies)
    assert_same_bits(cpu.gated_delta(*arrays.values(), out=out), expected)
    assert_same_bits(arrays["state"], copies[5])


def test_out_may_lie_between_the_rows_of_the_state_but_not_on_them():
    *inputs, start = operands(1, 1, 4, 4, 4)
    expected, _ = checked(*inputs, start)
    both = np.repeat(start, 2, axis=1)
    with pytest.raises(ValueError, match="out and state share memory"):
        cpu.gated_delta(*inputs, both[:, ::2], out=both[:, 2:6])
    assert_same_bits(cpu.gated_delta(*inputs, both[:, ::2], out=both[:, 1::2]), expected)


@pytest.mark.skipif(not IS_SUPPORTED, reason="needs glibc on x86-64 or AArch64")
@pytest.mark.parametrize("setting", SETTINGS)
def test_the_callers_float_settings_change_no_bit(isa, setting):
    *inputs, state = operands(2, 1, 20, 24, 24)
    inputs[2][..., 0] = state[..., 0] = 1e-40
    copy = state.copy()
    with float_environment(setting):
        result = cpu.gated_delta(*inputs, copy)
    assert_same_bits(result, cpu.gated_delta(*inputs, state))


def test_the_result_lies_as_v_does():
    arrays = operands(3, 3, 5, 8, 4)
    arrays[2] = np.ascontiguousarray(arrays[2].swapaxes(0, 1)).swapaxes(0, 1)
    assert checked(*arrays)[0].swapaxes(0, 1).flags.c_contiguous


@pytest.mark.parametrize("axis", range(5))
def test_empty_axes(axis):
    batch, heads, tokens, size, value_size = (0 if i == axis else 2 for i in range(5))
    *inputs, state = operands(heads, heads, tokens, size, value_size, (batch,))
    before = state.copy()
    result = cpu.gated_delta(*inputs, state)
    assert_same_bits(np.abs(result), np.zeros((batch, heads, tokens, value_size), np.float32))
    assert_same_bits(state, before)


@pytest.mark.parametrize("rule", ["recurrent", "chunk"])
def test_it_agrees_with_transformers_and_takes_its_tensors(rule):
    torch = pytest.importorskip("torch")
    model = pytest.importorskip("transformers.models.qwen3_5.modeling_qwen3_5")
    *inputs, state = map(torch.from_numpy, operands(2, 2, 70, 16, 24, batch=(2,)))
    theirs, their_state = getattr(model, f"torch_{rule}_gated_delta_rule")(
        *(each.transpose(1, 2) for each in inputs),
        initial_state=state.clone(),
        output_final_state=True,
    )
    assert_within(cpu.gated_delta(*inputs, state), theirs.transpose(1, 2).double().numpy(), 1e-4)
    assert_within(state.numpy(), their_state.double().numpy(), 1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": (5, 8), "k": (5, 8), "v": (5, 6)}, "heads"),
        ({"q": (4, 5, 8)}, "one shape"),
        ({"v": (3, 5, 6)}, "multiple"),
        ({"q": (0, 5, 8), "k": (0, 5, 8)}, "multiple"),
        ({"v": (4, 7, 6)}, "tokens"),
        ({"v": (1, 4, 5, 6)}, "leading"),
        ({"decay": (5, 4)}, r"decay .*\(4, 5\)"),
        ({"beta": (4, 5, 1)}, r"beta .*\(4, 5\)"),
        ({"state": (4, 6, 8)}, r"state .*\(4, 8, 6\)"),
        ({"state": ()}, r"state .*\(4, 8, 6\)"),
    ],
)
def test_a_wrong_shape_gets_the_shapes(change, words):
    shapes = dict(zip(NAMES, map(np.shape, operands(4, 2, 5, 8, 6)), strict=True)) | change
    with pytest.raises(ValueError, match=words) as caught:
        cpu.gated_delta(*(np.ones(shape, np.float32) for shape in shapes.values()))
    assert all(str(shapes[name]) in str(caught.value) for name in ("k", "v", *change))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"q": np.ones((1, 3, 8))}, TypeError, "q is float64"),
        ({"beta": np.ones((2, 3), int)}, TypeError, "beta is int64"),
        ({"state": np.full((2, 8, 4), 7, np.float16)}, TypeError, "state is float16.*in place"),
        ({"state": np.full((2, 8, 4), 7.0).tolist()}, TypeError, "state is a list"),
        ({"state": np.broadcast_to(np.float32(7), (2, 8, 4))}, ValueError, "state is read-only"),
        ({"scale": np.nan}, ValueError, "scale"),
        ({"out": np.full((2, 3, 8), 7, np.float32)}, ValueError, r"out.*\(2, 3, 4\)"),
        ({"out": np.full((2, 3, 4), 7, np.float16)}, TypeError, "out is float16"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(change, error, words):
    arguments = dict(zip(NAMES, operands(2, 1, 3, 8, 4), strict=True))
    arguments["state"][:] = 7
    arguments |= {"out": np.full((2, 3, 4), 7, np.float32), **change}
    arrays = [arguments.pop(name) for name in NAMES]
    with pytest.raises(error, match=words):
        cpu.gated_delta(*arrays, **arguments)
    assert (arguments["out"] == 7).all()
    assert (np.asarray(arrays[5]) == 7).all()


@linux_only
def test_a_long_sequence_needs_little_memory():
    code = """
        import numpy as np
        from gg import cpu
        from resident_memory import peak_growth

        k, v = np.full((2, 1, 100_000, 64), 0.1, np.float16)
        gates, state = np.zeros((1, 100_000), np.float16), np.ones((1, 64, 64), np.float32)
        print(peak_growth(lambda: cpu.gated_delta(k, k, v, gates, gates, state, out=v))[1])
    """
    assert int(run_python(code)) < 4 * 2**20  # An operand has 12 MiB.
