"""Tiny tokenizers of each kind, as their real files spell them, in a tiny model's folder."""

import llama_folders as folders
from llama_folders import added_token, adding
from model_makers import save_json

import gg.checkpoint

SPACE = "▁"
BYTES = [f"<0x{code:02X}>" for code in range(256)]
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": SPACE}, REPLACE]}
GEMMA_SPLIT = {"type": "Split", "pattern": {"String": " "}}
GEMMA_SPLIT |= {"behavior": "MergedWithPrevious", "invert": False}
BERT_NORMALIZER = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
BERT_NORMALIZER |= {"strip_accents": None, "lowercase": True}


def metaspace(scheme="always", split=False):
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": split}


def sentencepiece(tokens=None, merges=None, **changes):
    """Llama 2's form."""
    merges = [["a", "b"], [SPACE, "ab"], ["b", "c"]] if merges is None else merges
    tokens = tokens or ["<unk>", "<s>", "</s>", *BYTES, SPACE, *"abc", *map("".join, merges)]
    vocab = {text: number for number, text in enumerate(dict.fromkeys(tokens))}
    decoders = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
    return {
        "added_tokens": [added_token(number, tokens[number]) for number in range(3)],
        "normalizer": PREPEND,
        "pre_tokenizer": None,
        "post_processor": adding(("<s>", 1))["processors"][1],
        "decoder": {"type": "Sequence", "decoders": [*decoders, {"type": "ByteFallback"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocab, "merges": merges},
    } | changes


def wordpiece(*more, **changes):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "##a", "b", "##b", "ab", *more]
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 100, "vocab": {t: n for n, t in enumerate(tokens)}}
    return {
        "added_tokens": [added_token(number, tokens[number]) for number in range(5)],
        "normalizer": BERT_NORMALIZER,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": model,
    } | changes


def unigram(*more, **changes):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    scored = [[SPACE, -2.0], ["a", -3.0], ["b", -3.25], ["ab", -4.5], [f"{SPACE}a", -3.125], *more]
    steps = [{"type": "WhitespaceSplit"}, metaspace(split=True)]
    ends = {"cls": ["<s>", 0], "sep": ["</s>", 2], "trim_offsets": True, "add_prefix_space": True}
    return {
        "added_tokens": [added_token(*each) for each in enumerate(specials)],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {"type": "RobertaProcessing", **ends},
        "decoder": metaspace(),
        "model": {"type": "Unigram", "unk_id": 3, "vocab": [[t, 0.0] for t in specials] + scored},
    } | changes


def with_model(tokenizer, **changes):
    return tokenizer | {"model": tokenizer["model"] | changes}


def save_model(folder, size, embeds):
    """Any family takes any kind, so these are all Llamas."""
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    folders.save_model(folder, vocab_size=size, tie_word_embeddings=True, **sizes)
    if embeds:
        save_json(folder / "modules.json", folders.modules("Transformer", "Pooling"))
        (folder / "1_Pooling").mkdir(exist_ok=True)
        save_json(folder / "1_Pooling" / "config.json", {"pooling_mode_mean_tokens": True})


def save(folder, tokenizer, **options):
    model = tokenizer["model"]
    is_bpe = "merges" in model
    save_model(folder, len(model["vocab"]) + len(tokenizer["added_tokens"]), embeds=not is_bpe)
    save_json(folder / "tokenizer.json", {"version": "1.0", **tokenizer})
    usual = {"bos_token": "<s>", "eos_token": "</s>"} if "<s>" in model["vocab"] else {}
    save_json(folder / "tokenizer_config.json", usual | options)


def converted(folder):
    """The file, its metadata without "tokenizer.ggml.", and the warnings."""
    path = folder.with_suffix(".gguf")
    warnings = gg.checkpoint.convert(folder, path, "F32", overwrite=True)["warnings"]
    with gg.checkpoint.open(path) as file:
        keys = {key.removeprefix("tokenizer.ggml."): value for key, value in file.metadata.items()}
    return path, keys, "\n".join(each for each in warnings if "is padded" not in each)
