"""Decoders with experts, windows, sinks and linear attention, each held to transformers' output."""

import copy
import functools
import inspect
import pickle

import pytest
from torch_models import accelerated, assert_close, batch, error, normal, tiny, torch

transformers = pytest.importorskip("transformers")

QUICK = ["qwen3_5_moe_text", "gemma4_text", "gpt_oss"]
OTHERS = ["mixtral", "qwen3_moe", "qwen3_5_text", "phi3", "smollm3", "gemma2", "gemma3_text"]
OTHERS += ["gemma4_unified_text"]
FAMILIES = [*QUICK, *(pytest.param(family, marks=pytest.mark.full) for family in OTHERS)]
GENERATION = {"max_new_tokens": 7, "do_sample": False}
GENERATION |= {"output_logits": True, "return_dict_in_generate": True}


@functools.cache
def pair(family):
    """transformers' model and ours, which no test may change."""
    model = tiny(family).requires_grad_(False)
    return model, accelerated(model, "float32")


def is_fused(model):
    return all(repr(part).startswith("gg.Fused") for part in (model.model, *model.model.layers))


def cached(model, ids, cache=None, **options):
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return model(ids, use_cache=True, **{name: cache}, **options)[:2]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prompt_longer_than_the_window(family, calls):
    model, fast = pair(family)
    attentions = calls("attention")
    assert is_fused(fast)
    for inputs in (batch((11, 11)), batch(), batch(left=True)):
        assert_close(fast(**inputs).logits, model(**inputs).logits)
    assert attentions


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("family", FAMILIES)
def test_generation(family, options):
    inputs = batch((5, 2, 3), left=True)
    expected, result = (each.generate(**inputs, **options, **GENERATION) for each in pair(family))
    assert torch.equal(result.sequences, expected.sequences)
    assert_close(torch.stack(result.logits), torch.stack(expected.logits))


@pytest.mark.parametrize("family", FAMILIES)
def test_steps_skip_transformers_layers_and_share_its_cache(family, monkeypatch):
    (model, fast), ids = pair(family), batch((90, 90))["input_ids"]
    whole, cache = model(ids).logits, cached(model, ids[:, :2])[1]
    with monkeypatch.context() as patch:
        patch.setattr(type(fast.model.layers[0]), "forward", None)
        steps = [cached(fast, ids[:, index, None], cache)[0] for index in range(2, 80)]
    steps.append(cached(fast, ids[:, 80:85], cache)[0])
    steps += [cached(model, part, cache)[0] for part in (ids[:, 85:86], ids[:, 86:])]
    assert_close(torch.cat(steps, 1), whole[:, 2:])
    assert cache.get_seq_length() == 90


@pytest.mark.parametrize("family", ["gemma4_text", "qwen3_5_moe_text"])
def test_a_wrappers_steps_do_not_copy_the_cache_either(family, monkeypatch):
    """A model that also sees images gives its text model embeddings."""
    (model, fast), ids = pair(family), batch([9])["input_ids"]
    whole, cache = model(ids).logits, cached(fast, ids[:, :2])[1]
    monkeypatch.setattr(transformers.DynamicCache, "update", None)
    for index in range(2, 9):
        embedded = fast.get_input_embeddings()(ids[:, index, None])
        assert_close(cached(fast, None, cache, inputs_embeds=embedded)[0][:, 0], whole[:, index])


def test_steps_and_padded_prompts_have_the_bits_of_a_prompt():
    fast, inputs = accelerated(pair("qwen3_5_moe_text")[0]), batch((40, 33), left=True)
    ids, positions = inputs["input_ids"][1:, 7:], (inputs["attention_mask"].cumsum(1) - 1).relu()
    whole, cache = cached(fast, ids)[0], cached(fast, ids[:, :1])[1]
    assert torch.equal(fast(**inputs, position_ids=positions).logits[1:, 7:], whole)
    for index in range(1, 33):
        assert torch.equal(cached(fast, ids[:, index, None], cache)[0][:, 0], whole[:, index])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["gpt_oss", "gemma4_text"])
def test_a_whole_model_compiles(family):
    model, fast = pair(family)
    compiled, inputs = torch.compile(fast, fullgraph=True, backend="aot_eager"), batch()
    with torch.no_grad():
        assert_close(compiled(**inputs, use_cache=False).logits, model(**inputs).logits)


@pytest.mark.parametrize("family", ["gpt_oss", "gemma4_text"])
def test_a_window_holds_in_a_cache_that_keeps_every_key(family):
    (model, fast), ids = pair(family), batch([9])["input_ids"]
    cache = cached(fast, ids[:, :7], transformers.DynamicCache())[1]
    steps = [cached(fast, ids[:, index, None], cache)[0] for index in (7, 8)]
    assert_close(torch.cat(steps, 1), model(ids).logits[:, 7:])


def test_a_windows_mask_becomes_the_kernels_window(monkeypatch):
    from gg import cpu

    (model, fast), ids, attention, windows = pair("gpt_oss"), batch([9]), cpu.attention, []

    def watched(*arrays, **options):
        windows.append(options.get("window"))
        return attention(*arrays, **options)

    monkeypatch.setattr(cpu, "attention", watched)
    fast(**ids)
    assert windows == [4, 9]
    hidden = ~torch.ones(9, 9, dtype=torch.bool).tril().triu(-3)
    hidden[5, 3] = True
    mask = hidden[None, None] * torch.finfo(torch.float32).min
    assert_close(fast(ids["input_ids"], mask).logits, model(ids["input_ids"], mask).logits)
    assert windows[2:] == [None, None]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", FAMILIES)
def test_rounded_weights_are_fused_too(family, dtype):
    model, inputs = pair(family)[0], batch(left=True)
    fast = accelerated(copy.deepcopy(model).to(dtype))
    assert is_fused(fast)
    result, expected = fast(**inputs).logits, model(**inputs).logits
    assert result.dtype == dtype
    # The median leaves out the tokens for which rounding chose another expert.
    assert ((result - expected).norm(dim=-1) / expected.norm(dim=-1)).median() < 0.08
    twin = pickle.loads(pickle.dumps(fast))
    assert torch.equal(*(each.generate(**inputs, **GENERATION).sequences for each in (twin, fast)))


@pytest.mark.parametrize("output", ["router_logits", "attentions", "hidden_states"])
def test_more_outputs_are_all_there(output):
    model, inputs = tiny("gpt_oss"), batch() | {f"output_{output}": True}
    fast = accelerated(model, "float32")
    assert_close(*(torch.stack(each(**inputs)[output]) for each in (fast, model)))


CHANGES = {
    "qwen3_5_moe_text": [
        lambda layer: layer.linear_attn.conv1d.weight.data.mul_(-1),
        lambda layer: layer.linear_attn.A_log.data.sub_(4),
        lambda layer: layer.input_layernorm.weight.data.add_(1),
        lambda layer: setattr(layer.mlp.gate, "top_k", 1),
        lambda layer: setattr(layer.mlp.experts, "act_fn", torch.nn.Tanh()),
        lambda layer: layer.mlp.experts.register_forward_hook(lambda module, args, out: -out),
    ],
    "gemma4_text": [
        lambda layer: setattr(layer, "layer_scalar", torch.tensor([0.1])),
        lambda layer: layer.router.per_expert_scale.data.mul_(normal(4)),
    ],
    "gpt_oss": [
        lambda layer: layer.self_attn.sinks.data.add_(3),
        lambda layer: setattr(layer.mlp.experts, "limit", 0.1),
    ],
}


@pytest.mark.parametrize("family", CHANGES)
def test_a_fused_layer_follows_changes_to_its_parts(family):
    (model, fast), ids = map(copy.deepcopy, pair(family)), batch([6])["input_ids"]
    for change in CHANGES[family]:
        before = fast(ids).logits
        for each in (model, fast):
            change(each.model.layers[0])
        assert error(model(ids).logits, before) > 1e-3
        assert_close(fast(ids).logits, model(ids).logits)


@pytest.mark.parametrize("family", QUICK)
def test_a_gradient_is_an_error(family):
    model, fast = pair(family)
    embedded = model.get_input_embeddings()(batch([3])["input_ids"])
    with pytest.raises(RuntimeError, match="has no gradient"):
        fast(inputs_embeds=embedded.requires_grad_())


def test_a_cache_that_can_be_rolled_back_keeps_its_states():
    (model, fast), ids = pair("qwen3_5_moe_text"), batch([9])["input_ids"]

    def after_a_roll_back(model):
        cache = cached(model, ids[:, :4])[1]
        record = cache.layers[0].activate_past_recording
        record(*(3 for _ in inspect.signature(record).parameters))  # 5.20 takes no count
        cached(model, ids[:, 4:7].flip(1), cache)
        cache.crop(-3)
        return cached(model, ids[:, 4:], cache)[0]

    assert_close(after_a_roll_back(fast), after_a_roll_back(model))
