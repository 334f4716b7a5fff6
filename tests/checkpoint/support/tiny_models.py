"""Tiny random models of any family, as transformers saves them. These need torch."""

import functools
import json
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

SIZES = {
    **{"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 340},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16},
    **{"max_position_embeddings": 256, "rms_norm_eps": 1e-3},
    **{"bos_token_id": IDS[START], "eos_token_id": IDS[STOP], "pad_token_id": IDS[PAD]},
}
GENERATION = {"eos_token_id": [IDS[STOP], IDS[TURN]], "do_sample": True}
GENERATION |= {"temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}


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
    """Like the family's own: Qwen's where transformers insists on that, and else Llama 3's."""
    is_qwen = family.tokenizer_class == "Qwen2Tokenizer"
    added = [folders.added_token(number, text, text != TOOL) for text, number in IDS.items()]
    stages = {
        "added_tokens": added,
        "model": _trained_bpe() | {"ignore_merges": not is_qwen},
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": folders.split_by(folders.QWEN2_REGEX if is_qwen else folders.LLAMA3_REGEX),
        "post_processor": folders.adding(None if is_qwen else (START, IDS[START])),
    }
    save_json(folder / "tokenizer.json", folders.tokenizer() | stages)
    options = {"bos_token": START, "eos_token": STOP, "pad_token": PAD, "unk_token": None}
    options["tokenizer_class"] = family.tokenizer_class or "PreTrainedTokenizerFast"
    options["added_tokens_decoder"] = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in added
    }
    save_json(folder / "tokenizer_config.json", options | {"chat_template": TEMPLATE})


def random_model(config, loader="AutoModelForCausalLM"):
    torch, transformers = libraries()
    model = getattr(transformers, loader).from_config(config, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.requires_grad_(False).named_parameters():
        parameter.normal_(1.0 if "norm" in name else 0.0, 0.2, generator=generator)
    return model.eval()


def save_model(folder, family, loader="AutoModelForCausalLM", **settings):
    config = libraries()[1].AutoConfig.for_model(family.model_type, **SIZES | settings)
    model = random_model(config, loader)
    model.save_pretrained(folder)
    save_tokenizer(folder, family)
    if model.can_generate():
        save_json(folder / "generation_config.json", GENERATION)
    return model


def remake_weights(folder):
    """For the configuration that the folder has now."""
    model = random_model(libraries()[1].AutoConfig.from_pretrained(folder, trust_remote_code=False))
    model.generation_config = type(model.generation_config)()
    model.save_pretrained(folder / "new")
    (folder / "new" / "model.safetensors").replace(folder / "model.safetensors")
    shutil.rmtree(folder / "new")


def logits(model, ids):
    torch = libraries()[0]
    with torch.no_grad():
        return model(torch.tensor([ids])).logits.numpy().ravel()


def load_gguf(path):
    """A file as a plain transformers model, by gg's description of it alone."""
    from gg.torch._files import open_model

    (torch, transformers), files = libraries(), open_model(path)
    state = {}
    for name, stored in files.tensors.items():
        values = torch.from_numpy(gg.cpu.cast(stored.read(), "float32"))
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
