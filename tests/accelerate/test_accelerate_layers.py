"""`accelerate` on torch's own modules."""

import doctest
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_models import (
    FORMATS,
    accelerated,
    assert_close,
    enliven,
    error,
    is_packed,
    normal,
    torch,
)

import gg.torch
from gg import cpu

nn = torch.nn


def mlp(width=64):
    return enliven(nn.Sequential(nn.Linear(width, 96), nn.Tanh(), nn.Linear(96, 10)))


def test_it_works_in_place_and_shows_what_each_module_became():
    model = mlp().train()
    first = model[0]
    assert gg.torch.accelerate(model, keep=["2"]) is model
    assert model[0] is first
    assert isinstance(first, nn.Linear)
    assert not model.training
    assert repr(first) == "gg.Linear(in_features=64, out_features=96, bias=True, format=Q8_0)"
    assert repr(model[2]) == "Linear(in_features=96, out_features=10, bias=True)"


def test_the_docstring_runs():
    (test,) = doctest.DocTestFinder().find(gg.torch.accelerate, globs={"gg": gg, "torch": torch})
    assert doctest.DocTestRunner().run(test) == (0, 2)


@settings(max_examples=40)
@given(
    st.sampled_from([1, 5, 32, 100, 256]),
    st.integers(1, 40),
    st.lists(st.integers(0, 4), max_size=3),
    st.sampled_from(["float32", "Q8_0", "q4_k", "IQ4_XS", "Q2_K", "fp16", torch.bfloat16]),
    st.booleans(),
)
def test_a_layer_multiplies_by_the_weight_that_it_reports(k, n, leading, format, has_bias):
    layer = accelerated(enliven(nn.Linear(k, n, has_bias)), format)
    x = normal(k, *leading).movedim(0, -1)
    weight = layer.state_dict()["weight"].double()
    expected = x.double() @ weight.T + (layer.bias.double() if has_bias else 0)
    # Rounding x moves each value by at most 1/250 of its row's largest.
    share = 1e-6 if format in ("float32", "fp16") else 2**-7
    bound = share * (x.abs().amax(-1, keepdim=True) * weight.abs().sum(1) + 1)
    result = layer(x)
    assert (result.shape, result.dtype) == (expected.shape, torch.float32)
    assert result.is_contiguous()
    assert ((result - expected).abs() <= bound).all()


@pytest.mark.parametrize(
    ("format", "width", "stored", "most"),
    [
        ("Q4_K", 256, "Q4_K", 0.12),
        ("Q4_K", 96, "Q5_0", 0.06),
        ("Q6_K", 96, "Q8_0", 0.01),
        ("Q8_0", 100, "float16", 1e-3),
        ("bf16", 100, "bfloat16", 1e-2),
        ("float32", 100, "float32", 1e-6),
    ],
)
def test_rows_get_the_nearest_format_that_fits(format, width, stored, most):
    layer, x = enliven(nn.Linear(width, 48)), normal(7, width)
    fast = accelerated(layer, format)
    assert f"format={stored}" in repr(fast)
    assert error(fast(x), layer(x)) < most


@pytest.mark.parametrize("width", [64, 100])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_weights_beyond_a_formats_reach_are_not_rounded(scale, width):
    layer, x = enliven(nn.Linear(width, 16, bias=False)), normal(3, width)
    layer.weight.data *= scale
    assert_close(accelerated(layer)(x), layer(x))


def test_a_nan_in_a_weight_spoils_only_its_own_output():
    layer = enliven(nn.Linear(64, 4))
    layer.weight.data[2, 5] = torch.nan
    assert accelerated(layer)(normal(64)).isnan().tolist() == [False, False, True, False]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("convert_first", [True, False])
def test_a_16_bit_model_keeps_its_type(dtype, convert_first):
    model, x = mlp(), normal(5, 64).to(dtype)
    fast = accelerated(model.to(dtype)) if convert_first else accelerated(model).to(dtype)
    assert is_packed(fast[0])
    assert fast[0].weight.dtype == fast.state_dict()["0.weight"].dtype == dtype
    assert_close(fast(x), model.to(dtype)(x), "Q8_0")


def test_float64_stays_in_torch_or_goes_back_to_it():
    model, x = mlp(), normal(5, 64).double()
    for fast in (accelerated(model, "float32").double(), accelerated(model.double())):
        assert not is_packed(fast[0])
        assert torch.equal(fast(x), model(x))


def test_autocast_gives_torchs_type():
    model, x = mlp(), normal(5, 64)
    fast = accelerated(model)
    with torch.autocast("cpu"):
        assert_close(fast(x), model(x), "Q8_0")


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = nn.Linear(64, 8)
    layer.register_forward_hook(lambda module, args, out: out + module.weight[:, 0])
    return layer


def pruned():
    from torch.nn.utils import prune

    return prune.l1_unstructured(nn.Linear(64, 8), "weight", 0.5)


def patched():
    layer = nn.Linear(64, 8)
    layer.forward = lambda x: x @ layer.weight.T.abs()
    return layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: Doubled(64, 8),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(64, 8)),
        hooked,
        pruned,
        patched,
    ],
)
def test_what_gg_does_not_understand_gives_the_same_result(make):
    model, x = nn.Sequential(make()), normal(3, 64)
    expected = model(x)
    assert torch.equal(gg.torch.accelerate(model)(x), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_part_stays_in_torch():
    model, x = nn.Sequential(torch.jit.script(mlp()), nn.Linear(10, 3)), normal(3, 64)
    expected = model(x)
    assert_close(gg.torch.accelerate(model, "float32")(x), expected)
    assert is_packed(model[1])


def test_it_works_inside_inference_mode():
    model, x = mlp(), normal(3, 64)
    with torch.inference_mode():
        fast = accelerated(model, "float32")
        inside = fast(x)
    assert_close(inside, model(x))
    assert torch.equal(fast(x), inside)


def test_a_hook_added_later_runs():
    model, x = accelerated(mlp()), normal(3, 64)
    before = model(x)
    model[2].register_forward_hook(lambda module, args, out: -out)
    assert torch.equal(model(x), -before)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.twice = nn.Embedding(50, 64), nn.Linear(64, 64)
        self.again, self.output = self.twice, nn.Linear(64, 50)
        self.output.weight = self.embedding.weight

    def forward(self, ids):
        return self.output(self.again(self.twice(self.embedding(ids))))


def test_shared_weights_are_packed_once_and_held_once(calls):
    model, ids, packs = enliven(Tied()), torch.tensor([[3, 49, 0]]), calls("pack")
    fast = accelerated(model)
    assert len(packs) == 2
    assert fast.output.weight is fast.embedding.weight
    assert is_packed(fast.embedding)
    assert_close(fast(ids), model(ids), "Q8_0")
    assert fast.embedding(ids.expand(2, 3).clone().T).is_contiguous()
    with pytest.raises(IndexError):
        fast(torch.tensor([50]))


def test_keeping_one_of_two_tied_modules_keeps_their_weight():
    fast = accelerated(Tied(), keep="embedding")
    assert fast.output.weight is fast.embedding.weight
    assert [is_packed(each) for each in (fast.output, fast.twice)] == [False, True]


def test_an_embedding_that_renormalises_its_rows_stays_in_torch():
    model = Tied()
    model.embedding.max_norm = 1.0
    assert not is_packed(accelerated(model).output)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_code_that_reads_a_weight_gets_its_values(mode):
    layer = enliven(nn.Linear(64, 8))
    fast, x = accelerated(layer, "float32"), normal(3, 64)
    for read in (
        lambda w: x @ w.T,
        lambda w: w[2:5, ::2] * 1,
        lambda w: w.view(4, 128).sum(1),
        lambda w: torch.cat(w.chunk(2)[::-1]),
        lambda w: nn.functional.linear(x, w[3:]),
        lambda w: nn.functional.linear(x[:, :8], w.t()),
        lambda w: nn.functional.linear(x[:, :32], w[:, 32:]),
        lambda w: nn.functional.embedding(torch.tensor([1]), w[2:]),
        lambda w: torch.einsum("nk,bk->bn", w.data, x),
        lambda w: w.double(),
        lambda w: torch.tensor(w.tolist()),
        lambda w: torch.tensor(np.asarray(w.detach())),
    ):
        with mode():
            assert_close(read(fast.weight), read(layer.weight))


def test_a_weight_is_not_decoded_on_each_call(calls):
    fast, x, casts = accelerated(nn.Linear(64, 8)), normal(64), calls("cast")
    assert (fast.weight.shape, fast.weight.dtype) == ((8, 64), torch.float32)
    assert fast.weight.device.type == "cpu"
    nn.functional.linear(x, fast.weight)
    assert not casts
    for _ in range(20):
        fast.weight @ x
    assert len(casts) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.add_(2),
        lambda w: w.data.zero_(),
        lambda w: w[0].fill_(1),
        lambda w: w.__setitem__(0, torch.ones(64)),
        lambda w: nn.init.normal_(w),
        lambda w: torch.add(w, 1, out=w),
        lambda w: torch._foreach_add_([w], 1),
    ],
)
def test_changing_a_weight_in_place_is_an_error(change):
    with pytest.raises(RuntimeError, match="can't be changed in place"):
        change(accelerated(nn.Linear(64, 8)).weight)


def test_a_weight_can_be_scaled_as_rwkv_does():
    fast, x = accelerated(nn.Linear(64, 8, bias=False), "float32"), normal(3, 64)
    before = fast(x)
    fast.weight.div_(4)
    assert torch.equal(fast(x), before / 4)


def test_a_weight_can_be_replaced():
    fast, other, x = accelerated(nn.Linear(64, 8, False)), nn.Linear(64, 8, False), normal(3, 64)
    fast.weight.data = other.weight.data
    assert is_packed(fast)
    assert_close(fast(x), other(x), "Q8_0")
    fast.weight = other.weight
    assert torch.equal(fast(x), other(x))


def test_accelerating_again_changes_the_format():
    model, x = mlp(), normal(3, 64)
    once, twice = accelerated(model), accelerated(accelerated(model, "float32"))
    assert torch.equal(twice(x), once(x))
    assert torch.equal(accelerated(once)(x), once(x))


def test_asking_for_a_gradient_is_an_error():
    fast, x = accelerated(mlp()), normal(3, 64)
    for ask in (
        lambda: fast(x.clone().requires_grad_()),
        lambda: torch.func.grad(lambda x: fast(x).sum())(x),
        lambda: accelerated(mlp()).requires_grad_()(x),
    ):
        with pytest.raises(RuntimeError, match="has no gradient"):
            ask()
    with pytest.raises(RuntimeError, match="does not require grad"):
        fast(x).sum().backward()
    with torch.no_grad():
        assert torch.equal(fast(x.clone().requires_grad_()), fast(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_forward_derivative_is_an_error():
    fast, x = accelerated(mlp()), normal(3, 64)
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.func.jvp(fast, (x,), (x,))


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"format": "Q4_K_M"}, ValueError, "format is 'Q4_K_M'; expected one of .*gg convert"),
        ({"format": "float64"}, ValueError, "format is 'float64'"),
        ({"format": None}, ValueError, "format is None"),
        ({"keep": ["head"]}, ValueError, "keep has 'head', which matches no module"),
        ({"keep": [nn.Linear]}, TypeError, "keep holds a type"),
    ],
)
def test_bad_arguments_change_nothing(arguments, kind, message):
    model = mlp().train()
    with pytest.raises(kind, match=message):
        gg.torch.accelerate(model, **arguments)
    assert model.training
    assert not is_packed(model)


def test_other_bad_input():
    with pytest.raises(TypeError, match="model is a str"):
        gg.torch.accelerate("bert")
    with pytest.raises(ValueError, match="weight is on meta"):
        gg.torch.accelerate(nn.Linear(4, 4, device="meta"))
    for x in (normal(2, 63), normal(2, 64).double()):
        with pytest.raises(RuntimeError, match="with 64 values in the last axis"):
            accelerated(mlp())(x)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"kdim": 32, "vdim": 96}, {"bias": False}, {"add_bias_kv": True}]
)
def test_multihead_attention(settings, batch_first):
    layer = enliven(nn.MultiheadAttention(64, 4, batch_first=batch_first, **settings))
    fast = accelerated(layer, "float32")
    assert is_packed(fast)
    q, k, v = (normal(3, 5, width) + width / 99 for width in (64, layer.kdim, layer.vdim))
    q, k, v = (each if batch_first else each.transpose(0, 1) for each in (q, k.flip(1), v))
    hidden = torch.ones(5, 5, dtype=torch.bool).triu(1)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [3]])
    masks = [
        {},
        {"attn_mask": hidden, "key_padding_mask": padding},
        {"attn_mask": hidden, "is_causal": True},
        {"attn_mask": normal(12, 5, 5), "average_attn_weights": False},
    ]
    inputs = [(q, k, v)] + ([] if "kdim" in settings else [(q, q, q)])
    for arguments, options, need_weights in itertools.product(inputs, masks, [False, True]):
        results = (each(*arguments, need_weights=need_weights, **options) for each in (fast, layer))
        for result, expected in zip(*results, strict=True):
            assert result is None if expected is None else error(result, expected) < 1e-5
    unbatched = [each[0] for each in inputs[0]]
    assert_close(fast(*unbatched)[0], layer(*unbatched)[0])


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
@pytest.mark.parametrize("format", FORMATS)
def test_torchs_transformer_runs_on_gg_without_decoding(format, calls):
    model = enliven(nn.Transformer(64, 4, 2, 2, 96, batch_first=True))
    fast, source, target = accelerated(model, format), normal(2, 7, 64), normal(2, 4, 64)
    padding = torch.arange(7) >= torch.tensor([[7], [3]])
    masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    masks["tgt_mask"] = model.generate_square_subsequent_mask(4)
    attentions, casts = calls("attention"), calls("cast")
    with torch.no_grad():
        assert_close(fast(source, target, **masks), model(source, target, **masks), format)
    assert len(attentions) == 6
    assert not casts


def test_the_result_has_the_bits_of_ggs_own_product():
    layer, x = enliven(nn.Linear(64, 8, bias=False)), normal(3, 64)
    packed = cpu.pack(cpu.quantize(layer.weight.detach(), "Q4_0"), compute="int8")
    assert np.array_equal(accelerated(layer, "Q4_0")(x).numpy(), cpu.linear(x, packed))
