"""Saving, copying and recording an accelerated model."""

import copy
import gc
import io
import pickle
import pickletools
import weakref

import pytest
from torch_models import accelerated, assert_close, batch, enliven, is_packed, normal, tiny, torch

nn = torch.nn
FAMILIES = ["bert", "llama", "gpt2", "t5"]


def inputs_of(family):
    inputs = batch()
    return inputs | ({"decoder_input_ids": inputs["input_ids"][:, :3]} if family == "t5" else {})


@pytest.mark.parametrize("family", FAMILIES)
def test_save_pretrained_writes_every_tensor(family, tmp_path):
    model = tiny(family)
    fast = accelerated(model)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert fast.num_parameters() == model.num_parameters()
    fast.save_pretrained(tmp_path)
    back, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    for name, tensor in fast.state_dict().items():
        assert type(tensor) is torch.Tensor
        assert torch.equal(back.state_dict()[name], tensor)
        assert_close(tensor, model.state_dict()[name], "Q8_0")


def test_a_state_dict_is_a_copy_and_can_be_loaded():
    fast, x = accelerated(enliven(nn.Linear(256, 8, bias=False)), "Q4_K"), normal(2, 256)
    before, state = fast(x), fast.state_dict()
    fast.load_state_dict(state)
    assert torch.equal(fast(x), before)
    state["weight"].zero_()
    assert fast.state_dict()["weight"].any()
    fast.load_state_dict(state)
    assert "Q4_K" in repr(fast)
    assert not fast(x).any()


def through_torch_save(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, through_torch_save, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_stay_packed_tied_and_fused(family, duplicate):
    fast, inputs = accelerated(tiny(family)), inputs_of(family)
    other = duplicate(fast)
    assert repr(other) == repr(fast)
    assert other.num_parameters() == fast.num_parameters()
    assert torch.equal(other(**inputs)[0], fast(**inputs)[0])


def test_a_copy_does_not_change_with_its_original():
    fast, x = accelerated(nn.Linear(64, 8, bias=False)), normal(64)
    other, before = copy.deepcopy(fast), fast(x)
    fast.load_state_dict({"weight": torch.zeros(8, 64)})
    assert torch.equal(other(x), before)


def test_a_pickle_holds_standard_blocks_and_no_private_module():
    model = tiny("llama")
    data = pickle.dumps(accelerated(model), protocol=2)
    names = {name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"}
    assert {name for name in names if name.startswith("gg")} == {
        "gg Quantized",
        "gg.cpu pack",
        "gg.torch _restore_module",
        "gg.torch _restore_weight",
    }
    assert len(pickle.dumps(accelerated(model))) < 0.4 * len(pickle.dumps(model))


def test_weights_are_freed_with_their_model():
    model = tiny("llama")
    floats = weakref.ref(model.lm_head.weight)
    fast = accelerated(model)
    fast(**batch())
    packed = weakref.ref(fast.model.layers[0].mlp.up_proj.weight.matrix)
    gc.disable()
    try:
        del fast, model
        assert (packed(), floats()) == (None, None)
    finally:
        gc.enable()


def encoder():
    return accelerated(enliven(nn.TransformerEncoderLayer(64, 4, 96, batch_first=True)), "float32")


def _export(model, x):
    return torch.export.export(model, (x,)).module()


def _make_fx(model, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(model)(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "record",
    [
        torch.jit.trace,
        _export,
        _make_fx,
        lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
    ],
)
def test_a_recorded_graph_recomputes(record):
    fast, x = encoder(), normal(2, 5, 64)
    graph = record(fast, x)
    assert is_packed(fast)
    assert_close(graph(x.flip(0) + 1), fast(x.flip(0) + 1))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_graph_that_outlives_its_model_is_an_error():
    x = normal(2, 64)
    graph = _make_fx(accelerated(nn.Linear(64, 8)), x)
    gc.collect()
    with pytest.raises(RuntimeError, match="accelerated model that is gone"):
        graph(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
@pytest.mark.filterwarnings("ignore:`is_gradient_checkpointing` is deprecated")
def test_tracing_a_fused_model_recomputes():
    fast, ids = accelerated(tiny("bert", return_dict=False), "float32"), batch((5, 5))["input_ids"]
    graph = torch.jit.trace(fast, ids)
    assert_close(graph(ids.flip(1))[0], fast(ids.flip(1))[0])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("family", "backend"), [*((family, "aot_eager") for family in FAMILIES), ("llama", "inductor")]
)
def test_a_model_compiles_as_one_graph(family, backend, calls):
    model = tiny(family)
    fast = torch.compile(accelerated(model, "float32"), fullgraph=True, backend=backend)
    products, attentions, casts = calls("linear"), calls("attention"), calls("cast")
    inputs = inputs_of(family)
    with torch.no_grad():
        assert_close(fast(**inputs)[0], model(**inputs)[0])
        shorter = {name: each[:2, :-1] for name, each in inputs.items()}
        assert_close(fast(**shorter)[0], model(**shorter)[0])
    assert products
    assert attentions
    assert not casts
