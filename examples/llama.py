"""A Llama on gg, with the same logits on every CPU. It stands alone: copy it.

pip install huggingface_hub tokenizers jinja2
python examples/llama.py "Why is the sky blue?" [--model FILE.gguf | FOLDER]
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gg.checkpoint
from gg.cpu import add, attention, cast, get_rows, linear, pack, rms_norm, rope, swiglu

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
CONTROL, USER_DEFINED = 3, 4  # kinds of token
# A template's names for special tokens, and GGUF's.
SPECIAL_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# How each kind of vocabulary cuts text into words, one pattern after another.
WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITS = {"gpt-2": [WORDS], "smollm": [r"\p{N}", WORDS], "llama-bpe": [LLAMA3_WORDS]}


def download() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REPOSITORY, allow_patterns=FILES))


def rope_tables(base: float, pairs: int, divisors: Any, positions: int) -> Any:
    """Cosines and sines from plain arithmetic: a maths library's last bit varies by platform."""
    angle = np.array([float(Decimal(base) ** (Decimal(-i) / pairs)) for i in range(pairs)])
    terms = np.cumprod([np.ones(pairs), *(angle / divisors / n for n in range(1, 24))], axis=0)
    c, s = sum(terms[0::4] - terms[2::4]), sum(terms[1::4] - terms[3::4])
    cos, sin = np.ones((1, pairs)), np.zeros((1, pairs))
    while len(cos) < positions:  # c and s turn by as many positions as there are so far
        cos, sin = np.vstack([cos, cos * c - sin * s]), np.vstack([sin, cos * s + sin * c])
        c, s = c * c - s * s, 2 * c * s
    return cast(np.stack([cos, sin])[:, :, None], "float32")


class Llama:
    """Feed it tokens, and it remembers them. Set `length` to 0 to start again.

    `compute` is `pack`'s, with float32 for float weights under "int8". None leaves them mapped.
    """

    def __init__(self, file: Any, context: int, compute: Any = "int8", cache: Any = "f2") -> None:
        def ready(weight: Any) -> Any:
            if weight.ndim == 1 or compute is None:
                return weight
            unquantised = compute == "int8" and not isinstance(weight, gg.Quantized)
            return pack(weight, compute="float32" if unquantised else compute)

        config = {key.removeprefix("llama."): value for key, value in file.metadata.items()}
        if config.get("general.architecture") != "llama" or config.get("expert_count"):
            raise ValueError("this is not a GGUF of a dense model with the Llama architecture")
        if not config.get("attention.causal", True):
            raise ValueError("this model's attention is not causal, so it can't write text")
        if config.get("rope.scaling.type", "none") not in ("none", "linear"):
            raise ValueError(f"rope scaling {config['rope.scaling.type']!r} is not implemented")
        if any(name.endswith(".scale") for name in file):
            raise ValueError("weights with a multiplier are not implemented: use gg.torch.load")
        self.layers: list[dict[str, Any]] = [{} for _ in range(config["block_count"])]
        for name in (name for name in file if name.startswith("blk.")):
            _, index, part = name.removesuffix(".weight").split(".", 2)
            self.layers[int(index)][part] = ready(file[name])
        self.embedding, self.norm = file["token_embd.weight"], file["output_norm.weight"]
        self.output = ready(file.get("output.weight", self.embedding))
        self.eps, self.length = config["attention.layer_norm_rms_epsilon"], 0
        size = self.layers[0]["attn_q"].shape[0] // config["attention.head_count"]
        key_heads = self.layers[0]["attn_k"].shape[0] // size
        self.cache = np.empty((len(self.layers), 2, key_heads, context, size), cache)
        pairs = config.get("rope.dimension_count", size) // 2
        divisors = file.get("rope_freqs.weight", 1.0) * config.get("rope.scaling.factor", 1.0)
        self.rope = rope_tables(config.get("rope.freq_base", 1e4), pairs, divisors, context)

    def __call__(self, tokens: Sequence[int], outputs: int = 1) -> Any:
        """The logits that follow each of the last `outputs` tokens."""
        start, end = self.length, self.length + len(tokens)
        if end > self.cache.shape[3]:
            raise ValueError(f"{end} tokens don't fit a context of {self.cache.shape[3]}")
        cos, sin = self.rope[:, start:end]
        by_head = (len(tokens), -1, self.cache.shape[-1])
        x = get_rows(self.embedding, np.asarray(tokens))
        for w, (keys, values) in zip(self.layers, self.cache[:, :, :, :end], strict=True):
            h = rms_norm(x, w["attn_norm"], eps=self.eps)
            q = linear(h, w["attn_q"], w.get("attn_q.bias")).reshape(by_head)
            k = linear(h, w["attn_k"], w.get("attn_k.bias")).reshape(by_head)
            v = linear(h, w["attn_v"], w.get("attn_v.bias")).reshape(by_head)
            rope(q, cos, sin, interleaved=True, out=q)
            rope(k, cos, sin, interleaved=True, out=k)
            cast(k.swapaxes(0, 1), keys.dtype, out=keys[:, start:])
            cast(v.swapaxes(0, 1), keys.dtype, out=values[:, start:])
            if w is self.layers[-1]:  # From here on, nothing needs the other tokens.
                x, q = x[-outputs:], q[-outputs:]
            heads = q.swapaxes(0, 1)
            attention(heads, keys, values, causal=True, out=heads)
            h = q.reshape(len(x), -1)
            add(x, linear(h, w["attn_output"], w.get("attn_output.bias")), out=x)
            h = rms_norm(x, w["ffn_norm"], eps=self.eps)
            gate = linear(h, w["ffn_gate"], w.get("ffn_gate.bias"))
            swiglu(gate, linear(h, w["ffn_up"], w.get("ffn_up.bias")), out=gate)
            add(x, linear(gate, w["ffn_down"], w.get("ffn_down.bias")), out=x)
        self.length = end
        return linear(rms_norm(x, self.norm, eps=self.eps), self.output)


def make_tokenizer(vocabulary: Mapping[str, Any]) -> Any:
    """From a GGUF's `tokenizer.ggml.` keys, by way of what tokenizer.json would hold."""
    from tokenizers import Tokenizer

    if (kind := vocabulary.get("pre")) not in SPLITS or "merges" not in vocabulary:
        raise ValueError(f"the tokenizer is {kind!r}; expected byte-level BPE: {', '.join(SPLITS)}")
    ids = {token: index for index, token in enumerate(vocabulary["tokens"])}
    whole = [t for t, i in ids.items() if vocabulary["token_type"][i] in (CONTROL, USER_DEFINED)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    off = dict.fromkeys(["add_prefix_space", "trim_offsets", "use_regex"], False)
    to_bytes = {"type": "ByteLevel", **off}
    steps = [*(split | {"pattern": {"Regex": pattern}} for pattern in SPLITS[kind]), to_bytes]
    model = {"vocab": ids, "merges": vocabulary["merges"], "ignore_merges": kind == "llama-bpe"}
    description = {
        "version": "1.0",
        "model": {"type": "BPE", **model},
        "added_tokens": [{"id": ids[token], "content": token, **flags} for token in whole],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": to_bytes,
    }
    tokenizer: Any = Tokenizer.from_str(json.dumps(description))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on


def as_chat(template: str, prompt: str, vocabulary: Mapping[str, Any]) -> str:
    """The prompt as a user's message. A template may use all that transformers gives it."""
    from jinja2 import TemplateError, ext, sandbox

    def refuse(message: str) -> None:
        raise TemplateError(message)

    jinja = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols]
    )
    jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    names: dict[str, Any] = {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    names |= {"tools": None, "documents": None, "add_generation_prompt": True}
    for name, key in SPECIAL_TOKENS.items():
        if (index := vocabulary.get(f"{key}_token_id")) is not None:
            names[f"{name}_token"] = vocabulary["tokens"][index]
    # These tags only mark what the assistant wrote, for training.
    template = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", template)
    try:
        messages = [{"role": "user", "content": prompt}]
        return jinja.from_string(template).render(names, messages=messages)
    except TemplateError as error:
        raise ValueError(f"the model's chat template fails: {error.message!r}") from None


def answer(file: Any, prompt: str, most: int, compute: str | None) -> Iterator[str]:
    """The likeliest token each time, as text. A model without a chat template goes on writing."""
    vocabulary = {key.removeprefix("tokenizer.ggml."): v for key, v in file.metadata.items()}
    tokenizer, first = make_tokenizer(vocabulary), vocabulary.get("bos_token_id", 0)
    stops = [vocabulary.get(f"{key}_token_id") for key in ("eos", "eot", "eom")]
    if template := file.metadata.get("tokenizer.chat_template"):
        prompt = as_chat(template, prompt, vocabulary)
    tokens = tokenizer.encode(prompt).ids
    if not tokens or (vocabulary.get("add_bos_token") and tokens[0] != first):
        tokens = [first, *tokens]
    if len(tokens) + most > (limit := file.metadata.get("llama.context_length", np.inf)):
        raise ValueError(f"{len(tokens)} + {most} tokens are more than the model's {limit}")
    model, pending = Llama(file, len(tokens) + most, compute), []
    for _ in range(most):
        tokens = [int(model(tokens).argmax())]
        if tokens[0] in stops or vocabulary["token_type"][tokens[0]] == CONTROL:
            break
        pending += tokens  # A character may span several tokens.
        if not (text := tokenizer.decode(pending)).endswith("\N{REPLACEMENT CHARACTER}"):
            pending = []
            yield text


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a prompt with a Llama, greedily.")
    parser.add_argument("prompt")
    parser.add_argument("--model", type=Path, help=f"a GGUF or a folder (default: {REPOSITORY})")
    parser.add_argument("--dtype", default="Q8_0", help="what a folder becomes (default: Q8_0)")
    parser.add_argument("--compute", default="int8", choices=["int8", "bf16", "float32", "mapped"])
    parser.add_argument("--tokens", type=int, default=256, help="the most to add (default: 256)")
    args = parser.parse_args()
    compute = None if args.compute == "mapped" else args.compute
    try:
        path = args.model or download()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            gguf = Path(folder, "model.gguf") if path.is_dir() else path
            if path.is_dir():
                gg.checkpoint.convert(path, gguf, args.dtype)
            for text in answer(gg.checkpoint.open(gguf), args.prompt, args.tokens, compute):
                print(text, end="", flush=True)
        print()
    except (OSError, TypeError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
