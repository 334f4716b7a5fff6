"""expert_linear against float64, and against linear on each expert."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import gg
from compare import assert_same_bits, assert_same_values, assert_within
from float_formats import COMPUTE_TYPES, exact, random_values
from gg import cpu
from layouts import any_layout, wrote_only_inside
from processes import linux_only, run_python
from weights import KINDS, random_weight, values_of

STORED = [(name, None) for name, compute in KINDS if compute == "float32"]
ONE_OF_EACH = [("float16", None), ("Q4_K", None), ("bfloat16", "bf16"), ("MXFP4", "int8")]
every_way = pytest.mark.parametrize(("name", "compute"), ONE_OF_EACH)


def with_data(weight, change):
    if isinstance(weight, gg.Quantized):
        return gg.Quantized(change(weight.data), weight.format)
    return change(weight)


def stack_of(name, experts, n, k):
    weight = random_weight(name, experts * n, k)
    return with_data(weight, lambda data: data.reshape(experts, n, data.shape[1]))


def ready(weight, compute):
    return cpu.pack(weight, compute=compute) if compute else weight


def random_ids(shape, experts):
    """The first experts are chosen far more often than the last."""
    return (np.random.default_rng(3).random(shape) ** 3 * experts).astype(np.int64)


def checked(x, weight, ids, bias=None, compute=None):
    """A stored weight is held to the bound, and a packed one to linear's bits."""
    result = cpu.expert_linear(x, ready(weight, compute), ids, bias)
    assert (result.shape, result.dtype) == ((*ids.shape, weight.shape[1]), np.float32)
    x = np.broadcast_to(x, (*ids.shape, x.shape[-1]))
    for expert in np.unique(ids):
        rows, its_bias = x[ids == expert], None if bias is None else bias[expert]
        if compute:
            expected = cpu.linear(rows, ready(weight[expert], compute), its_bias)
            assert_same_values(result[ids == expert], expected)
        if compute in (None, "float32"):
            rows, w = exact(rows), values_of(weight[expert])
            start = 0 if bias is None else exact(its_bias)
            bound = (x.shape[-1] + 2) * 2.0**-24 * (np.abs(rows) @ np.abs(w).T + np.abs(start))
            assert_within(result[ids == expert], rows @ w.T + start, bound)
    return result


@pytest.mark.parametrize(("name", "compute"), [*KINDS, *STORED])
def test_every_kind_of_weight(isa, name, compute):
    weight = stack_of(name, 9, 35, 70)
    x = random_values((20, 1, weight.shape[2]), "float32", seed=1)
    checked(x, weight, random_ids((20, 3), 9), random_values((9, 35), "float32", seed=2), compute)


@settings(max_examples=150)
@given(
    kind=st.sampled_from([*KINDS, *STORED, *STORED]),
    choices=array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=5),
    shared=st.booleans(),
    sizes=st.tuples(st.integers(1, 4), st.integers(0, 70), st.integers(0, 70)),
    x_type=st.sampled_from(COMPUTE_TYPES),
    bias_type=st.sampled_from([None, *COMPUTE_TYPES]),
    id_type=st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]),
    layouts=st.tuples(*[any_layout] * 5),
)
def test_any_shapes_types_and_layouts(
    kind, choices, shared, sizes, x_type, bias_type, id_type, layouts
):
    name, compute = kind
    weight = with_data(stack_of(name, *sizes), layouts[0].place)
    rows = (*choices[:-1], 1) if shared else choices
    x = layouts[1].place(random_values((*rows, weight.shape[2]), x_type, seed=1))
    bias = bias_type and layouts[2].place(random_values(sizes[:2], bias_type, seed=2))
    ids = layouts[3].place(random_ids(choices, sizes[0]).astype(id_type))
    expected = checked(x, weight, ids, bias, compute)
    out = layouts[4].blank(expected.shape, np.float32)
    assert cpu.expert_linear(x, ready(weight, compute), ids, bias, out=out) is out
    assert_same_bits(out, expected)
    assert wrote_only_inside(out)


@pytest.mark.parametrize(
    "lay_out", [np.asarray, np.asfortranarray, lambda w: w.swapaxes(1, 2).copy().swapaxes(1, 2)]
)
@pytest.mark.parametrize("tokens", [1, 7, 150])
def test_stored_experts_that_pass_through_in_slices(lay_out, tokens):
    weight = lay_out(stack_of("float16", 2, 300, 2500))
    x = random_values((tokens, 1, 2500), "bfloat16", seed=1)
    checked(x, weight, random_ids((tokens, 1), 2), random_values((2, 300), "float16"))


@every_way
@pytest.mark.parametrize(
    "ids",
    [np.full((300, 1), 2), np.full((1, 2), 1), random_ids((90, 4), 5), np.arange(5)[None]],
    ids=["all choose one", "one twice", "uneven", "one token"],
)
def test_any_choices_give_the_same_bits_at_any_thread_count(name, compute, ids):
    weight = stack_of(name, 5, 600, 512)
    x = random_values((*ids.shape, 512), "float32", seed=1)
    cpu.set_num_threads(1)
    expected, weight = checked(x, weight, ids, compute=compute), ready(weight, compute)
    for threads in (2, 3, 16):
        cpu.set_num_threads(threads)
        assert_same_bits(cpu.expert_linear(x, weight, ids), expected)


@pytest.mark.parametrize("compute", [None, "float32"])
def test_more_choices_than_one_plan_holds(compute):
    x = random_values((23_000, 1, 3), "float32", seed=1)
    checked(x, stack_of("float32", 300, 2, 3), random_ids((23_000, 3), 300), compute=compute)


@pytest.mark.parametrize("compute", [None, "float32", "int8"])
def test_a_nan_in_an_expert_that_nobody_chose_has_no_effect(isa, compute):
    weight, ids = stack_of("Q8_0", 3, 17, 64), np.array([[0, 2]] * 5)
    x, bias = random_values((5, 1, 64), "float32"), random_values((3, 17), "float32")
    expected = checked(x, weight, ids, bias, compute)
    weight.data[1], bias[1] = 0xFF, np.nan
    assert_same_bits(checked(x, weight, ids, bias, compute), expected)


@pytest.mark.parametrize("odd", [0, 1, 2])
def test_an_expert_that_int8_cannot_serve_changes_no_other(isa, odd):
    weight, d = stack_of("Q4_K", 3, 17, 256), np.float16([1.337, 1.337]).view(np.uint8)
    weight.data[odd, 16] = [*d, *[0xFF] * 12, *[0x11] * 128]  # it cancels against its minimum
    x = np.abs(random_values((9, 1, 256), "float32"))
    result = checked(x, weight, np.tile(np.arange(3), (9, 1)), compute="int8")
    assert not result[:, odd, 16].any()


@linux_only
def test_an_expert_that_nobody_chose_is_never_read():
    code = """
        import numpy as np
        import gg
        from gg import cpu
        from unreadable import with_unreadable

        floats = np.ones((5, 33, 96), np.float16)
        blocks = gg.Quantized(with_unreadable(cpu.quantize(floats, "Q4_1").data, [0, 2, 4]), "Q4_1")
        bias = with_unreadable(floats[..., 0].copy(), [0, 2, 4])
        floats = with_unreadable(floats, [0, 2, 4])
        for weight in (floats, blocks):
            for tokens in (1, 3, 40):
                x = np.ones((tokens, 1, 96), np.float32)
                assert np.allclose(cpu.expert_linear(x, weight, [[3, 1]] * tokens, bias), 97, 1e-3)
    """
    run_python(code)


@pytest.mark.parametrize("target", ["x", "weight", "bias", "ids"])
def test_out_may_overlap_any_input(target):
    x, weight, out = random_values((3, 8, 8, 8), "float32")
    ids, bias = random_ids((8, 8), 8).astype(np.int32), out[0].copy()
    if target == "bias":
        bias = out[0]
    elif target == "ids":
        out[7].view(np.int32)[:] = ids
        ids = out[7].view(np.int32)
    else:
        out = {"x": x, "weight": weight}[target]
    expected = cpu.expert_linear(x, weight, ids, bias)
    assert_same_bits(cpu.expert_linear(x, weight, ids, bias, out=out), expected)


def test_it_takes_torchs_tensors():
    torch = pytest.importorskip("torch")
    x, weight = torch.arange(12.0).reshape(3, 1, 4), torch.arange(40.0).reshape(5, 2, 4)
    ids = torch.tensor([[4, 0], [1, 1], [2, 3]])
    expected = torch.einsum("tk,tcnk->tcn", x[:, 0], weight[ids]).numpy()
    assert_same_bits(cpu.expert_linear(x, weight.bfloat16(), ids), expected)


@pytest.mark.parametrize("compute", [None, "float32"])
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (
            {"ids": [[0, 1], [2, 3], [4, 0]]},
            IndexError,
            r"ids\[2, 0\] is 4, but weight has 4 experts",
        ),
        ({"ids": [[0, -1]] * 3}, IndexError, r"ids\[0, 1\] is -1"),
        ({"ids": [[0, 2**70]] * 3}, IndexError, "expert_linear: .* weight has 4 experts"),
        ({"weight": (0, 5, 8)}, IndexError, "weight has 0 experts"),
        ({"ids": np.zeros((3, 2))}, TypeError, "expert_linear: ids is float64"),
        ({"ids": 0}, ValueError, r"ids has shape \(\)"),
        ({"x": (3, 8)}, ValueError, r"\(3, 8\) and ids has shape \(3, 2\).*x\[..., None, :\]"),
        ({"x": (3, 3, 8)}, ValueError, r"\(3, 3, 8\) and ids has shape \(3, 2\)"),
        ({"x": (1, 2, 8)}, ValueError, r"\(1, 2, 8\) and ids has shape \(3, 2\)"),
        ({"x": ()}, ValueError, r"x has shape \(\)"),
        ({"x": (3, 1, 7)}, ValueError, r"\(3, 1, 7\) and weight has shape \(4, 5, 8\)"),
        ({"weight": (4, 8, 5)}, ValueError, r"\(4, 8, 5\).*swapaxes\(1, 2\)"),
        ({"weight": (5, 8)}, ValueError, r"\(5, 8\), but it must be 3-D.*call linear"),
        ({"bias": (5,)}, ValueError, r"bias has shape \(5,\); expected \(4, 5\)"),
        ({"bias": np.ones((4, 5))}, TypeError, "bias is float64"),
        ({"x": np.ones((3, 1, 8))}, TypeError, "x is float64"),
        ({"out": (3, 5)}, ValueError, r"out has shape \(3, 5\).*\(3, 2, 5\)"),
    ],
)
def test_bad_arguments_are_named_and_out_is_untouched(compute, change, error, words):
    given = {
        "x": (3, 1, 8),
        "weight": (4, 5, 8),
        "ids": [[0, 1]] * 3,
        "bias": None,
        "out": (3, 2, 5),
    }
    x, weight, ids, bias, out = (
        np.full(each, 7, np.float32) if isinstance(each, tuple) else each
        for each in (given | change).values()
    )
    with pytest.raises(error, match=words):
        cpu.expert_linear(x, ready(weight, compute), ids, bias, out=out)
    assert (out == 7).all()


@linux_only
def test_no_operand_is_copied_whole():
    code = """
        import numpy as np
        from gg import cpu
        from resident_memory import peak_growth

        cpu.set_num_threads(2)
        x, weight = np.ones((400_000, 1, 32), np.float16), np.ones((4, 8, 32), np.float16)
        ids, out = np.ones((400_000, 2), np.int8), np.ones((400_000, 2, 8), np.float32)
        for each in (weight, cpu.pack(weight)):
            print(peak_growth(lambda: cpu.expert_linear(x, each, ids, out=out))[1])
    """
    assert max(map(int, run_python(code).split())) < 6 * 2**20
