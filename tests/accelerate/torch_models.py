"""Tiny random models, and how their results are compared with torch's."""

import copy

import pytest

torch = pytest.importorskip("torch")

import gg.torch  # noqa: E402

# As a share of the result's norm. Q8_0 rounds both factors to about 1/200 of a block's largest.
TOLERANCES = {"float32": 2e-5, "Q8_0": 3e-2}
FORMATS = list(TOLERANCES)
VOCABULARY = 96

_COMMON = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96}
_COMMON |= {"num_hidden_layers": 2, "num_attention_heads": 4}
_DECODER = _COMMON | {"num_key_value_heads": 2, "head_dim": 16, "tie_word_embeddings": True}
_DECODER |= {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
_EXPERTS = {"num_experts_per_tok": 2}
_QWEN_EXPERTS = _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32}
_WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
# Older releases default to "sdpa", which ignores the cap.
_CAP = {"attn_logit_softcapping": 1.5, "attn_implementation": "eager"}
_QWEN3_5 = _DECODER | {"layer_types": ["linear_attention", "full_attention"]}
_QWEN3_5 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
_QWEN3_5 |= {"linear_key_head_dim": 8, "linear_value_head_dim": 16}
_GEMMA4 = _DECODER | _WINDOWS | {"num_hidden_layers": 4, "num_kv_shared_layers": 2}
_GEMMA4 |= {"layer_types": 2 * _WINDOWS["layer_types"], "attention_k_eq_v": True}
_GEMMA4 |= {"global_head_dim": 32, "num_global_key_value_heads": 1}
_GEMMA4_EXTRAS = {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 32}
_GEMMA4_EXTRAS |= {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
_SETTINGS = {
    "bert": _COMMON,
    "llama": _DECODER,
    "qwen3": _DECODER,
    "mistral": _DECODER | {"sliding_window": 4},
    "mixtral": _DECODER | _EXPERTS | {"num_local_experts": 4, "sliding_window": 6},
    "qwen3_moe": _DECODER | _QWEN_EXPERTS | {"mlp_only_layers": [1], "norm_topk_prob": False},
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5 | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 32},
    "gpt_oss": _DECODER | _EXPERTS | _WINDOWS | {"num_local_experts": 4},
    "phi3": _DECODER | {"partial_rotary_factor": 0.75, "sliding_window": 5},
    "smollm3": _DECODER | {"no_rope_layer_interval": 2},
    "gemma2": _DECODER | _WINDOWS | _CAP | {"query_pre_attn_scalar": 4},
    "gemma3_text": _DECODER | _WINDOWS | {"query_pre_attn_scalar": 9},
    "gemma4_text": _GEMMA4 | _GEMMA4_EXTRAS | {"moe_intermediate_size": 32},
    "gemma4_unified_text": _GEMMA4,
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 2, "n_head": 4}
    | {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0},
    "t5": {"vocab_size": VOCABULARY, "d_model": 64, "d_ff": 96, "d_kv": 16, "num_layers": 2}
    | {"num_heads": 4, "decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"},
}
_HEADS = {"bert": "AutoModel", "t5": "AutoModelForSeq2SeqLM"}


def enliven(model):
    """Fresh models have zero biases, unit norms and near-uniform attention, which hide mistakes."""
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=random)
            if not parameter.requires_grad:  # a table that the model computes, and doesn't save
                continue
            if (parameter.dim() == 2 and "relative" not in name) or "experts." in name:
                parameter.copy_(0.7 * noise * min(parameter.shape[1], 64) ** -0.5)
            elif parameter.is_floating_point():
                parameter.add_(noise, alpha=0.1 if parameter.dim() < 3 else 0.01)
        for name, buffer in model.named_buffers():
            if name.endswith("layer_scalar"):
                buffer.fill_(0.8)
    return model.eval()


def tiny(family, head=None, **settings):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_SETTINGS[family] | settings)
    maker = getattr(transformers, head or _HEADS.get(family, "AutoModelForCausalLM"))
    return enliven(maker.from_config(config))


def accelerated(model, format="Q8_0", **options):
    return gg.torch.accelerate(copy.deepcopy(model), format, **options)


def batch(lengths=(9, 4, 6), left=False):
    ids = torch.randint(3, VOCABULARY, (len(lengths), max(lengths)), generator=seeded())
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if left else mask
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def seeded():
    return torch.Generator().manual_seed(1)


def normal(*shape):
    return torch.randn(shape, generator=seeded())


def error(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    result, expected = result.detach().double(), expected.detach().double()
    return float((result - expected).norm() / expected.norm())


def assert_close(result, expected, format="float32"):
    assert error(result, expected) < TOLERANCES[format]


def is_packed(layer):
    return "format=" in repr(layer)
