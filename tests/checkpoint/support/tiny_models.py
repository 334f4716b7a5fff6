"""Tiny random models of any family, as transformers saves them. These need torch."""

import copy
import functools
import json
import re
import shutil

import llama_folders as folders
import numpy as np
import pytest
from llama_probe import VARIED_TEXT
from model_makers import save_json

import gg

START, STOP, TURN, PAD, TOOL = "<|begin|>", "<|stop|>", "<|turn|>", "<|pad|>", "<tool>"
FIRST_ADDED = 330
IDS = {text: FIRST_ADDED + n for n, text in enumerate((START, STOP, TURN, PAD, TOOL))}
NEXT_ID = FIRST_ADDED + len(IDS)
TEXT = f"a{TOOL}b {TOOL} {STOP} <new> a != b , <other>{PAD}  12 {VARIED_TEXT[:118]}"
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"

_TOKENS = {"vocab_size": 340, "bos_token_id": IDS[START], "eos_token_id": IDS[STOP]}
_ENCODER = {
    **{"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2},
    **{
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "pad_token_id": IDS[PAD],
        **_TOKENS,
    },
}
SIZES = _ENCODER | {"num_key_value_heads": 2, "head_dim": 16, "rms_norm_eps": 1e-3}
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
WINDOW = 20
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
_WINDOWS = SIZES | {"layer_types": [SLIDING, FULL], "sliding_window": WINDOW}
_QWEN3_5 = SIZES | {
    **{"layer_types": [LINEAR, FULL], "rms_norm_eps": 1e-6},
    **{"linear_num_key_heads": 2, "linear_key_head_dim": 16},
    **{"linear_num_value_heads": 6, "linear_value_head_dim": 16},
}
_GEMMA4 = _WINDOWS | {"global_head_dim": 32, "final_logit_softcapping": 5.0}
# Each family's settings use all that it can do, in as few layers as that takes.
SETTINGS = {
    "mistral": SIZES | {"sliding_window": None},
    "mixtral": SIZES | _EXPERTS,
    "smollm3": SIZES | {"num_hidden_layers": 4},
    "phi3": SIZES | {"partial_rotary_factor": 0.75},
    "qwen3_moe": SIZES | _EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True},
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5
    | _EXPERTS
    | {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 48},
    "gemma3_text": _WINDOWS | {"query_pre_attn_scalar": 16},
    "gemma4_text": _GEMMA4
    | {
        **{"num_hidden_layers": 4, "layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2},
        **{"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 340},
        **{"use_double_wide_mlp": True, "enable_moe_block": True, "moe_intermediate_size": 32},
        **{"num_experts": 4, "top_k_experts": 4},
    },
    "gemma4_unified_text": _GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "gpt_oss": _WINDOWS
    | _EXPERTS
    | {
        "intermediate_size": 32,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "gpt2": _TOKENS
    | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256, "layer_norm_epsilon": 1e-3},
    "bert": _ENCODER | {"layer_norm_eps": 1e-3},
    "xlm-roberta": _ENCODER
    | {
        "layer_norm_eps": 1e-3,
        "type_vocab_size": 1,
        "max_position_embeddings": 258,
        "pad_token_id": 1,
    },
}
GENERATION = {"eos_token_id": [IDS[STOP], IDS[TURN]], "do_sample": True}
GENERATION |= {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}
_QWEN_REGEXES = {
    "Qwen2Tokenizer": folders.QWEN2_REGEX,
    "Qwen3_5Tokenizer": folders.QWEN2_REGEX.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
        r"\s\p{L}", r"\s\p{L}\p{M}"
    ),
}


def settings_of(family):
    return copy.deepcopy(SETTINGS.get(family.model_type, SIZES))


def loader_of(family):
    return "AutoModelForCausalLM" if family.output else "AutoModel"


def has_gelu(family):
    return family.architecture.startswith(("gemma", "gpt2", "bert"))


def is_close_in_llama_cpp(family, ours, theirs):
    """llama.cpp looks GELU up in a table of fp16, which may sway a choice of experts."""
    if ours.shape != theirs.shape:
        return False
    errors = np.abs(ours - theirs)
    if has_gelu(family):
        return np.quantile(errors, 0.9) < 5e-3
    return errors.max() < 2e-3


def libraries():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    return torch, transformers


@functools.cache
def _trained_bpe():
    """Its merges cross every boundary, so that each way to split the text gives other ids."""
    tokenizers = pytest.importorskip("tokenizers")
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=FIRST_ADDED, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(
        [VARIED_TEXT[:118], *[" 12", "34", "  ", " !", "'VE"] * 3], trainer
    )
    return json.loads(tokenizer.to_str())["model"]


def save_tokenizer(folder, family):
    """Byte-level: Qwen's where transformers insists on that, and else Llama 3's."""
    regex = _QWEN_REGEXES.get(family.tokenizer_class)
    is_qwen = regex is not None
    added = [folders.added_token(number, text, text != TOOL) for text, number in IDS.items()]
    stages = {
        "added_tokens": added,
        "model": _trained_bpe() | {"ignore_merges": not is_qwen},
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": folders.split_by(regex or folders.LLAMA3_REGEX),
        "post_processor": folders.adding(None if is_qwen else (START, IDS[START])),
    }
    save_json(folder / "tokenizer.json", folders.tokenizer() | stages)
    options = {"bos_token": START, "eos_token": STOP, "pad_token": PAD, "unk_token": None}
    if family.model_type == "xlm-roberta":
        options["pad_token"] = '"'  # which has the id 1
    options["tokenizer_class"] = family.tokenizer_class if is_qwen else "PreTrainedTokenizerFast"
    options["added_tokens_decoder"] = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in added
    }
    save_json(folder / "tokenizer_config.json", options | {"chat_template": TEMPLATE})


def random_model(config, loader="AutoModelForCausalLM", spread=0.2):
    torch, transformers = libraries()
    model = getattr(transformers, loader).from_config(config, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.requires_grad_(False).state_dict().items():
        is_factor = re.search(
            r"norm(_\d)?\.weight|ln_.\.weight|scale$|scalar$", name, re.IGNORECASE
        )
        mean = float(tensor.mean()) if is_factor else 0.0  # some norms add 1 to their weights
        tensor.normal_(mean, 0.2 if tensor.dim() == 1 else spread, generator=generator)
        if "gemma4" in config.model_type and "q_norm" in name:
            tensor /= len(tensor) ** 0.5  # nothing else scales its scores
    return model.eval()


def save_model(folder, family, loader=None, **settings):
    config = libraries()[1].AutoConfig.for_model(
        family.model_type, **settings_of(family) | settings
    )
    model = random_model(config, loader or loader_of(family))
    model.save_pretrained(folder)
    save_tokenizer(folder, family)
    if model.can_generate():
        save_json(folder / "generation_config.json", GENERATION)
    return model


def remake_weights(folder, loader="AutoModelForCausalLM"):
    """For the configuration that the folder has now."""
    model = random_model(
        libraries()[1].AutoConfig.from_pretrained(folder, trust_remote_code=False), loader
    )
    model.generation_config = libraries()[1].GenerationConfig()
    model.save_pretrained(folder / "new")
    (folder / "new" / "model.safetensors").replace(folder / "model.safetensors")
    shutil.rmtree(folder / "new")


def logits(model, ids):
    """Or an encoder's vector for each token."""
    torch = libraries()[0]
    with torch.no_grad():
        outputs = model(torch.tensor([ids]))
    return outputs.get("logits", outputs[0]).numpy().ravel()


def load_gguf(path):
    """A file as a plain transformers model, by gg's description of it alone."""
    from gg.torch._files import open_model

    (torch, transformers), files = libraries(), open_model(path)
    state = {}
    for name, stored in files.tensors.items():
        read = stored.read()  # Experts' gate and up come apart if their types differ.
        parts = read if isinstance(read, tuple) else (read,)
        parts = [torch.from_numpy(gg.cpu.cast(part, "float32")) for part in parts]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if stored.columns is not None:
            values = values[..., stored.columns.argsort()]
        assert stored.multiplier is None
        state[name] = values.mT if stored.transposed else values
    with _without_random_weights():
        model = getattr(transformers, files.config.architectures[0])(files.config, **files.options)
    missing, unexpected = model.load_state_dict(state, strict=False)
    is_tied = model.can_generate() and files.config.tie_word_embeddings
    assert (missing, unexpected) == (["lm_head.weight"] * is_tied, [])
    model.tie_weights()
    model.generation_config = files.generation
    return model.eval()


def _without_random_weights():
    return pytest.importorskip("transformers.initialization").no_init_weights()
