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
_SETTINGS = {
    "bert": _COMMON,
    "llama": _DECODER,
    "qwen3": _DECODER,
    "mistral": _DECODER | {"sliding_window": 4},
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
            if parameter.dim() == 2 and "relative" not in name:
                parameter.copy_(0.7 * noise * min(parameter.shape[1], 64) ** -0.5)
            elif parameter.is_floating_point():
                parameter.add_(noise, alpha=0.1 if parameter.dim() < 3 else 0.01)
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
