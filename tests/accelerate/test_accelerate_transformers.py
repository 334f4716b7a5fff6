"""`accelerate` on transformers' models: attention, fused blocks and generation."""

import copy
import inspect
import pickle

import pytest
from torch_models import (
    FORMATS,
    TOLERANCES,
    accelerated,
    assert_close,
    batch,
    error,
    is_packed,
    normal,
    tiny,
    torch,
)

import gg.torch

transformers = pytest.importorskip("transformers")

DECODERS = ["llama", "qwen3", "mistral", "gpt2"]


def layers_of(model):
    return [module for module in model.modules() if type(module).__name__.endswith("Layer")]


def is_fused(module):
    return repr(module).startswith("gg.Fused")


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("family", ["bert", *DECODERS])
def test_padding_is_hidden(family, left, format, calls):
    model, inputs = tiny(family), batch(left=left)
    fast, attentions = accelerated(model, format), calls("attention")
    assert all(map(is_fused, layers_of(fast)))
    assert_close(fast(**inputs)[0], model(**inputs)[0], format)
    assert attentions


@pytest.mark.parametrize("format", FORMATS)
def test_t5s_position_bias_is_added(format, calls):
    model, inputs = tiny("t5"), batch()
    inputs["decoder_input_ids"] = inputs["input_ids"][:, :4]
    fast, attentions, casts = accelerated(model, format), calls("attention"), calls("cast")
    # T5 doesn't scale its scores, so they magnify Q8_0's error.
    assert error(fast(**inputs).logits, model(**inputs).logits) < 3 * TOLERANCES[format]
    assert len(attentions) == 6
    assert not casts


@pytest.mark.parametrize("family", DECODERS)
def test_a_prompt_takes_the_first_positions_of_a_static_cache(family):
    model, ids = tiny(family), batch([3])["input_ids"]
    cache = transformers.StaticCache(config=model.config, max_cache_len=20)
    logits = cached(accelerated(model, "float32"), ids, cache)[0]
    assert_close(logits, model(ids).logits)


@pytest.mark.parametrize("family", [*DECODERS, "t5"])
@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"cache_implementation": "static"}])
def test_generation(family, options):
    model, inputs = tiny(family), batch(left=family != "t5")
    options = options | {"max_new_tokens": 5, "output_logits": True}
    result, expected = (
        each.generate(**inputs, **options, do_sample=False, return_dict_in_generate=True)
        for each in (accelerated(model, "float32"), model)
    )
    assert torch.equal(result.sequences, expected.sequences)
    assert_close(torch.stack(result.logits), torch.stack(expected.logits))


def cached(model, ids, cache=None, **options):
    """The logits and the cache, whatever this release of transformers calls it."""
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return model(ids, use_cache=True, **{name: cache}, **options)[:2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_tokens_one_by_one_have_the_bits_of_a_prompt(family, dtype, monkeypatch):
    fast, ids = accelerated(tiny(family).to(dtype)), batch((80, 80))["input_ids"]
    whole, (_, cache) = cached(fast, ids)[0], cached(fast, ids[:, :2])
    assert is_fused(fast.model)
    monkeypatch.setattr(transformers.DynamicCache, "update", None)  # it would copy every key
    for index in range(2, 80):
        assert torch.equal(cached(fast, ids[:, index, None], cache)[0][:, 0], whole[:, index])
    assert cache.get_seq_length() == 80


def test_a_cache_can_be_cropped_copied_and_shared():
    def play(model):
        ids = batch([9])["input_ids"]
        cache = cached(model, ids[:, :4])[1]
        cached(model, ids[:, 4:5], cache)
        keys, twin = cache.layers[0].keys, copy.copy(cache)
        twin.layers = list(map(copy.copy, cache.layers))
        results = [cached(model, ids[:, i, None], each)[0] for i, each in [(5, cache), (6, twin)]]
        results += [cached(model, ids[:, 7:8], each)[0] for each in (copy.deepcopy(cache), cache)]
        cache.crop(-4)
        results += [cached(model, each, cache)[0] for each in (ids[:, :1], ids[:, :2], ids[:, :1])]
        return torch.cat([each.flatten() for each in (*results, keys, twin.layers[1].values)])

    with torch.no_grad():
        assert_close(play(accelerated(tiny("llama"), "float32")), play(tiny("llama")))


def test_a_window_holds_in_a_cache_that_keeps_every_key():
    model, ids = tiny("mistral"), batch([9])["input_ids"]
    fast = accelerated(model, "float32")
    cache = cached(fast, ids[:, :8], transformers.DynamicCache())[1]
    assert_close(cached(fast, ids[:, 8:], cache)[0], model(ids).logits[:, 8:])


def test_generation_gives_hidden_states_and_runs_hooks():
    def states(model):
        options = {"max_new_tokens": 3, "return_dict_in_generate": True}
        result = model.generate(**batch(left=True), **options, output_hidden_states=True)
        model.model.layers[1].register_forward_hook(lambda module, args, out: seen.append(out))
        model.generate(**batch(left=True), **options)
        return torch.stack([*result.hidden_states[-1], seen[-1]])

    seen = []
    assert_close(states(accelerated(tiny("llama"), "float32")), states(tiny("llama")))
    assert len(seen) == 6


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("family", "left"), [("bert", False), ("llama", False), ("llama", True)])
def test_a_text_has_the_same_bits_alone_and_padded(family, left, format):
    fast, inputs = accelerated(tiny(family), format), batch((300, 140, 7), left)
    is_real = inputs["attention_mask"].bool()
    together = fast(**inputs, position_ids=(is_real.cumsum(1) - 1).clamp(min=0))[0]
    for ids, real, result in zip(inputs["input_ids"], is_real, together, strict=True):
        assert torch.equal(fast(ids[real][None])[0][0], result[real])


def test_a_classifier_skips_padding_and_a_bare_encoder_does_not(calls):
    model, inputs = tiny("bert", "AutoModelForSequenceClassification"), batch((9, 4, 4, 6))
    fast, products = accelerated(model, "float32"), calls("_linears")
    logits = fast(**inputs).logits
    assert_close(logits, model(**inputs).logits)
    assert {x.size // 64 for x, *_ in products} == {23}
    assert torch.equal(logits[1], fast(inputs["input_ids"][1:2, :4]).logits[0])
    assert_close(fast.bert(**inputs)[0], model.bert(**inputs)[0])
    states = (each(**inputs, output_hidden_states=True).hidden_states for each in (fast, model))
    assert_close(*map(torch.stack, states))


def test_a_short_text_skips_transformers_own_loop(monkeypatch):
    model, inputs = tiny("bert"), batch((7, 7))
    inputs["token_type_ids"] = inputs["input_ids"] % 2
    fast, expected = accelerated(model, "float32"), model(**inputs)
    for options in ({"output_hidden_states": True}, {"return_dict": False}):
        assert len(fast(**inputs, **options)) == len(model(**inputs, **options))
    positions = {"position_ids": torch.arange(3, 10)[None]}
    assert_close(fast(**inputs, **positions)[0], model(**inputs, **positions)[0])
    monkeypatch.setattr(type(model.encoder), "forward", None)
    result = fast(**inputs)
    assert type(result) is type(expected)
    assert_close(result.last_hidden_state, expected.last_hidden_state)
    assert_close(result.pooler_output, expected.pooler_output)


@pytest.mark.parametrize("edit", [lambda each: each.append(each[0]), lambda each: each.pop(1)])
def test_layers_can_be_added_and_dropped(edit):
    model, inputs = tiny("bert"), batch([7])
    fast = accelerated(model, "float32")
    edit(model.encoder.layer)
    edit(fast.encoder.layer)
    assert_close(fast(**inputs)[0], model(**inputs)[0])


def test_a_classifier_that_reads_a_padded_position_gets_it():
    model, inputs = tiny("bert", "AutoModelForSequenceClassification"), batch(left=True)
    assert_close(accelerated(model, "float32")(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_mask_of_four_axes(family):
    model, ids = tiny(family), batch((5, 5))["input_ids"]
    mask = normal(2, 1, 5, 5)
    assert_close(accelerated(model, "float32")(ids, mask)[0], model(ids, mask)[0])


def test_a_bert_decoder_with_cross_attention():
    model = tiny("bert", is_decoder=True, add_cross_attention=True)
    fast = accelerated(model, "float32")
    for inputs in (
        batch() | {"encoder_hidden_states": normal(3, 4, 64), "use_cache": False},
        batch((5, 5)) | {"use_cache": False},
        batch(),
    ):
        assert_close(fast(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model(family, dtype):
    model, inputs = tiny(family).to(dtype), batch()
    assert_close(accelerated(model)(**inputs)[0], model(**inputs)[0], "Q8_0")


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_autocast(family):
    model, inputs = tiny(family), batch()
    fast = accelerated(model)
    with torch.autocast("cpu"):
        assert_close(fast(**inputs)[0], model(**inputs)[0], "Q8_0")


def test_attention_weights_come_from_eager_attention():
    model, inputs = tiny("llama"), batch()
    fast = accelerated(model, "float32")
    for each in (model, fast):
        each.set_attn_implementation("eager")
    weights = (each(**inputs, output_attentions=True).attentions for each in (fast, model))
    assert_close(*map(torch.stack, weights))


def test_other_models_keep_torchs_attention_and_their_gradients(calls):
    model = tiny("llama")
    gg.torch.accelerate(type(model)(model.config))
    attentions = calls("attention")
    model(**batch()).logits.sum().backward()
    assert model.model.layers[0].self_attn.q_proj.weight.grad.any()
    assert not attentions


def test_hidden_states_do_not_end_the_fusion(calls):
    fast, inputs = accelerated(tiny("llama")), batch()
    before, ropes = fast(**inputs).logits, calls("rope")
    assert len(fast(**inputs, output_hidden_states=True).hidden_states) == 3
    assert torch.equal(fast(**inputs).logits, before)
    assert len(ropes) == 8


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_gradient_through_a_fused_layer_is_an_error(family):
    with pytest.raises(RuntimeError, match="has no gradient"):
        accelerated(tiny(family))(inputs_embeds=normal(1, 3, 64).requires_grad_())


def test_a_gradient_for_the_cache_is_an_error():
    fast, ids = accelerated(tiny("llama")), batch([4])["input_ids"]
    cache = cached(fast, ids)[1]
    cache.layers[1].values = cache.layers[1].values.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="has no gradient"):
        cached(fast, ids[:, :1], cache)


def test_a_users_own_attention_function_is_called(monkeypatch):
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

    def own(module, q, *others, **options):
        return q.transpose(1, 2), None

    model = tiny("llama")
    fast = accelerated(model, "float32")
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa", own)
    assert_close(fast(**batch()).logits, model(**batch()).logits)


def _halve_by_hook(layer):
    layer.mlp.up_proj.register_forward_hook(lambda module, args, out: out / 2)


def _silence_attention(layer):
    layer.self_attn.register_forward_hook(lambda module, args, out: (0 * out[0], None))


def _wrap(layer):
    layer.self_attn.v_proj = torch.nn.Sequential(layer.self_attn.v_proj, torch.nn.Tanh())


def _swap_data(layer):
    layer.input_layernorm.weight.data = normal(64)


def _load(layer):
    layer.mlp.down_proj.load_state_dict({"weight": normal(64, 96) / 9})


CHANGES = [
    _halve_by_hook,
    _silence_attention,
    _wrap,
    _swap_data,
    _load,
    lambda layer: layer.input_layernorm.weight.data.mul_(2),
    lambda layer: setattr(layer.mlp, "act_fn", torch.nn.ReLU()),
    lambda layer: setattr(layer.mlp, "act_fn", torch.nn.Tanh()),
    lambda layer: setattr(layer.mlp, "forward", torch.sin),
    lambda layer: setattr(layer.self_attn, "scaling", 1.0),
    lambda layer: setattr(layer.self_attn, "is_causal", False),
    lambda layer: setattr(layer.input_layernorm, "variance_epsilon", 1.0),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("first", [False, True])
def test_a_fused_layer_follows_changes_to_its_parts(change, first):
    model, fast, ids = tiny("llama"), tiny("llama"), batch([6])["input_ids"]
    before = model(ids).logits
    if not first:
        gg.torch.accelerate(fast, "float32")(ids)
    for each in (model, fast):
        change(each.model.layers[0])
    if first:
        gg.torch.accelerate(fast, "float32")
    assert error(model(ids).logits, before) > 1e-2
    assert_close(fast(ids).logits, model(ids).logits)


def test_dropout_works_in_training_mode():
    fast, inputs = accelerated(tiny("bert")), batch()
    before = fast(**inputs)[0]
    fast.encoder.layer[0].output.dropout.train()
    assert error(fast(**inputs)[0], before) > 0.02
    assert torch.equal(fast.eval()(**inputs)[0], before)


@pytest.mark.parametrize("format", FORMATS)
def test_a_layer_that_fails_its_proof_falls_back(format, monkeypatch):
    from transformers.models.llama import modeling_llama

    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: x.flip(-1))
    model, inputs = tiny("llama"), batch()
    fast = accelerated(model, format)
    assert not any(map(is_fused, layers_of(fast)))
    assert is_packed(fast)
    assert b"_fused" not in pickle.dumps(fast)
    assert_close(fast(**inputs).logits, model(**inputs).logits, format)


def test_proofs_leave_torchs_random_numbers_alone():
    model, state = tiny("llama"), torch.get_rng_state()
    gg.torch.accelerate(model)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_kept_part_keeps_its_layer_unfused():
    fast = accelerated(tiny("llama"), keep=["*.0.self_attn", "lm_head"])
    assert list(map(is_fused, layers_of(fast))) == [False, True]
    assert "gg." not in repr(fast.model.layers[0].self_attn) + repr(fast.lm_head)


@pytest.mark.parametrize("adapter_first", [True, False])
def test_a_lora_is_applied(adapter_first):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(2)
        config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
        return peft.get_peft_model(model, config).eval()

    inputs, expected = batch(), adapted(tiny("llama"))
    if adapter_first:
        fast = accelerated(expected, "float32")
    else:
        fast = adapted(accelerated(tiny("llama"), "float32"))
    with torch.no_grad():
        assert error(expected(**inputs).logits, tiny("llama")(**inputs).logits) > 0.05
        assert_close(fast(**inputs).logits, expected(**inputs).logits)
    with pytest.raises(RuntimeError, match="merge its adapter"):
        fast.merge_and_unload()
