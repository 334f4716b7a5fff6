"""Tiny Hugging Face folders of the architectures that convert to GGUF, made without torch."""

import gguf
import numpy as np
from model_makers import normal, read_json, save, save_json

CLASSES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
TEMPLATE = "{% for m in messages %}<|start|>{{ m.content }}\n{% endfor %}é"
LLAMA3_REGEX = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_REGEX = LLAMA3_REGEX.replace("{1,3}", "")
MERGES = [["Ġ", "t"], ["h", "e"], ["Ġt", "he"]]
START, END, TOOL = 259, 260, 261


def byte_level(use_regex=True, add_prefix_space=False):
    options = {"add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}
    return {"type": "ByteLevel", **options}


def split_by(regex):
    split = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, byte_level(use_regex=False)]}


QWEN2_SPLIT = split_by(QWEN2_REGEX)
DIGITS_THEN_GPT2 = {
    "type": "Sequence",
    "pretokenizers": [{"type": "Digits", "individual_digits": True}, byte_level()],
}


def adding(before=None, after=None):
    """A post-processor that puts tokens, each a name and an id, around a text."""
    ends = [
        [{"SpecialToken": {"id": end[0], "type_id": 0}}] if end else [] for end in (before, after)
    ]
    text = {"Sequence": {"id": "A", "type_id": 0}}
    specials = {n: {"id": n, "ids": [i], "tokens": [n]} for n, i in filter(None, (before, after))}
    template = {
        "type": "TemplateProcessing",
        "single": [*ends[0], text, *ends[1]],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": specials,
    }
    return {"type": "Sequence", "processors": [byte_level(), template]}


def added_token(number, content, special=True):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": content, **flags, "special": special}


def tokenizer():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [*map(chr, visible), *map(chr, range(256, 512 - len(visible)))]
    tokens = [*alphabet, *("".join(pair) for pair in MERGES)]
    return {
        "version": "1.0",
        "added_tokens": [
            added_token(START, "<|start|>"),
            added_token(END, "<|end|>", special=False),
            added_token(TOOL, "<tool>", special=False),
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level(),
        "post_processor": None,
        "decoder": byte_level(),
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": MERGES},
    }


def save_tokenizer(folder, **changes):
    save_json(folder / "tokenizer.json", tokenizer() | changes)
    options = {"bos_token": "<|start|>", "eos_token": "<|end|>", "chat_template": TEMPLATE}
    save_json(folder / "tokenizer_config.json", options | {"unk_token": None, "pad_token": None})


def modules(*classes):
    """A modules.json of sentence-transformers."""
    return [
        {
            **{"idx": number, "name": str(number), "path": f"{number}_{name}" if number else ""},
            "type": f"sentence_transformers.models.{name}",
        }
        for number, name in enumerate(classes)
    ]


def configuration(model_type="llama", **changes):
    return {
        "architectures": [CLASSES[model_type]],
        "model_type": model_type,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 4,
        "vocab_size": 262,
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5000,
        "tie_word_embeddings": False,
    } | changes


def shapes(config):
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = {
        "input_layernorm.weight": (hidden,),
        "post_attention_layernorm.weight": (hidden,),
        "self_attn.q_proj.weight": (queries, hidden),
        "self_attn.k_proj.weight": (keys, hidden),
        "self_attn.v_proj.weight": (keys, hidden),
        "self_attn.o_proj.weight": (hidden, queries),
        "mlp.gate_proj.weight": (inner, hidden),
        "mlp.up_proj.weight": (inner, hidden),
        "mlp.down_proj.weight": (hidden, inner),
    }
    if config["model_type"] == "qwen2" or config.get("attention_bias"):
        layer |= {f"self_attn.{x}_proj.bias": (queries if x == "q" else keys,) for x in "qkv"}
    if config["model_type"] == "qwen3":
        layer |= {f"self_attn.{x}_norm.weight": (head,) for x in "qk"}
    result = {"model.embed_tokens.weight": (config["vocab_size"], hidden)}
    for number in range(config["num_hidden_layers"]):
        result |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    result["model.norm.weight"] = (hidden,)
    if not config["tie_word_embeddings"]:
        result["lm_head.weight"] = (config["vocab_size"], hidden)
    return result


def save_model(folder, model_type="llama", dtype=np.float32, **changes):
    """Returns the tensors."""
    config = configuration(model_type, **changes)
    tensors = {
        name: (normal(*shape, seed=seed) / 8).astype(dtype)
        for seed, (name, shape) in enumerate(shapes(config).items())
    }
    save(folder / "model.safetensors", tensors)
    save_json(folder / "config.json", config)
    save_tokenizer(folder, **({} if model_type == "llama" else {"pre_tokenizer": QWEN2_SPLIT}))
    return tensors


def edit_json(path, **changes):
    save_json(path, read_json(path) | changes)


def read_gguf(path):
    """The metadata as key -> (types, value), and the tensors by name, from the gguf package."""
    reader = gguf.GGUFReader(path)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    metadata = {key: ("/".join(t.name for t in f.types), f.contents()) for key, f in fields.items()}
    return metadata, {tensor.name: tensor for tensor in reader.tensors}


def gguf_types(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def gguf_values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)
