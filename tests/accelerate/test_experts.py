"""Stacks of experts, and the weights that a GGUF stores otherwise than torch multiplies by them."""

import copy
import io
import pickle

import numpy as np
import pytest
from torch_models import accelerated, assert_close, batch, is_packed, normal, seeded, tiny, torch

import gg.torch
from gg import cpu
from gg.torch._accelerate import weights_of
from gg.torch._experts import gated
from gg.torch._matrix import Matrix
from gg.torch._weight import weight_on

transformers = pytest.importorskip("transformers")

FAMILIES = ["mixtral", "gpt_oss"]


def experts_of(model):
    return model.model.layers[0].mlp.experts


def choices(tokens=7, top=2):
    ids = torch.randint(0, 4, (tokens, top), generator=seeded())
    return normal(tokens, 64), ids, normal(tokens, top)


@pytest.mark.parametrize("format", ["float32", "Q8_0"])
@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("family", FAMILIES)
def test_experts_run_on_gg(family, tokens, format, calls):
    experts, products = experts_of(tiny(family)), calls("expert_linear")
    fast = accelerated(experts, format)
    assert f"down_proj=(format={format})" in repr(fast)
    assert_close(fast(*choices(tokens)), experts(*choices(tokens)), format)
    assert len(products) == 2
    assert fast(*choices(0)).shape == (0, 64)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_inputs_of_the_last_product(family):
    experts, (x, ids, _) = experts_of(tiny(family)), choices()
    weight = experts.gate_up_proj.mT if family == "gpt_oss" else experts.gate_up_proj
    first = torch.einsum("tcnk,tk->tcn", weight[ids], x)
    expected = experts._apply_gate(
        first + experts.gate_up_proj_bias[ids] if experts.has_bias else first
    )
    for each in (experts, accelerated(experts, "float32")):
        assert_close(gated(each, x, ids), expected)


@pytest.mark.parametrize("family", [*FAMILIES, "gemma4_text"])
def test_a_router_is_never_rounded(family):
    model = tiny(family)
    weights = accelerated(model, "Q4_0").state_dict()
    routers = [name for name in weights if ".gate." in name or ".router." in name]
    assert routers
    assert all(torch.equal(weights[name], model.state_dict()[name]) for name in routers)


@pytest.mark.parametrize("family", FAMILIES)
def test_experts_are_stored_copied_and_replaced(family, tmp_path):
    model, inputs = tiny(family), batch()
    fast = accelerated(model)
    expected = fast(**inputs).logits
    for twin in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)):
        assert is_packed(experts_of(twin))
        assert torch.equal(twin(**inputs).logits, expected)
    exact = accelerated(model, "float32")
    exact.save_pretrained(tmp_path)
    saved = type(model).from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(saved[name], value) for name, value in model.state_dict().items())
    experts_of(model).down_proj.data.mul_(-2)
    exact.load_state_dict(model.state_dict())
    assert_close(exact(**inputs).logits, model(**inputs).logits)


def test_a_folders_experts_are_never_all_read_as_floats(tmp_path, monkeypatch):
    model, decode = tiny("mixtral").bfloat16(), Matrix.decode
    model.save_pretrained(tmp_path)
    decoded = []
    monkeypatch.setattr(Matrix, "decode", lambda m, t: decoded.append(m.shape) or decode(m, t))
    loaded = gg.torch.load(tmp_path, "float32")
    assert decoded == []
    model = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    assert_close(loaded(**batch()).logits, model(**batch()).logits)


def test_a_gradient_through_experts_is_an_error():
    fast, (x, ids, shares) = accelerated(experts_of(tiny("mixtral"))), choices()
    for inputs in ((x.clone().requires_grad_(), ids, shares), (x, ids, shares.requires_grad_())):
        with pytest.raises(RuntimeError, match="has no gradient"):
            fast(*inputs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_recorded_graph_chooses_its_experts_anew(family):
    experts, (x, ids, shares) = experts_of(tiny(family)), choices()
    fast, others = accelerated(experts, "float32"), (-x, 3 - ids, shares)
    assert_close(torch.jit.trace(fast, (x, ids, shares))(*others), experts(*others))
    assert_close(torch.compile(fast, fullgraph=True, backend="eager")(*others), experts(*others))


def test_a_users_own_experts_function_is_called(monkeypatch):
    registry = pytest.importorskip("transformers.integrations.moe").ALL_EXPERTS_FUNCTIONS
    monkeypatch.setitem(registry._global_mapping, "own", lambda module, x, ids, shares: -x)
    model = tiny("mixtral")
    fast = accelerated(model, "float32")
    for each in (model, fast):
        each.config._experts_implementation = "own"
    assert_close(fast(**batch()).logits, model(**batch()).logits)


def holding(module, name, matrix):
    setattr(module, name, weight_on(matrix, torch.float32))
    for weight in weights_of(module):
        weight.pack(None) if weight.is_understood(set()) else None
    stream = io.BytesIO()
    torch.save(module, stream)
    return (
        module,
        copy.deepcopy(module),
        torch.load(io.BytesIO(stream.getvalue()), weights_only=False),
    )


def test_a_matrix_with_moved_columns_and_a_multiplier():
    stored, columns = normal(8, 64).numpy(), np.random.default_rng(0).permutation(64)
    weight, x = torch.empty(8, 64), normal(3, 64)
    weight[:, columns] = torch.from_numpy(stored) * 3
    matrix = Matrix((8, 64), lambda: stored, columns, np.float32([3]))
    for layer in holding(torch.nn.Linear(64, 8, bias=False), "weight", matrix):
        assert_close(layer(x), x @ weight.T)
        assert torch.equal(layer.state_dict()["weight"], weight)
        assert torch.equal(torch.nn.functional.embedding(torch.tensor(5), layer.weight), weight[5])
        layer.load_state_dict({"weight": -weight})
        assert_close(layer(x), x @ -weight.T)


def test_gates_and_values_of_two_formats_with_their_own_multipliers():
    plain, factors = experts_of(tiny("mixtral")).requires_grad_(False), np.float32([1, 2, 3, 4])
    gate, up = (each.numpy().copy() for each in plain.gate_up_proj.chunk(2, 1))
    parts = cpu.quantize(gate, "Q8_0"), up.astype(np.float16)
    values = [cpu.cast(parts[0], "float32"), parts[1] * factors[:, None, None]]
    plain.gate_up_proj.copy_(torch.from_numpy(np.concatenate(values, 1)))
    matrix = Matrix((4, 192, 64), lambda: parts, multiplier=(None, factors))
    for fast in holding(copy.deepcopy(plain), "gate_up_proj", matrix):
        assert "Q8_0+float16" in repr(fast)
        assert torch.equal(fast.state_dict()["gate_up_proj"], plain.gate_up_proj)
        assert_close(fast(*choices()), plain(*choices()), "Q8_0")
