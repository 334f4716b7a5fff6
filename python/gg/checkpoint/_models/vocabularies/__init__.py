"""A tokenizer, from its Hugging Face files to GGUF's metadata. Each kind has a file of its own."""

from typing import Any, NamedTuple

from gg.checkpoint._common.messages import blame
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.config import Config
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.generation import Generation
from gg.checkpoint._models.settings import Settings, shown, unsupported
from gg.checkpoint._models.vocabularies import bpe, special
from gg.checkpoint._models.vocabularies.added import add_tokens
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.tokens import Kind, Tokens

# The files decide which of these a tokenizer is, never the model's family.
KINDS: tuple[Kind, ...] = (bpe.BYTE_LEVEL_BPE,)


class Tokenizer(NamedTuple):
    metadata: dict[str, Any]
    options: Settings  # those that transformers makes it with
    differing: list[str]  # the names in a chat template for which llama.cpp has other text


def read_tokenizer(folder: ModelFolder, config: Config, generation: Generation) -> Tokenizer:
    known = " and ".join(kind.name for kind in KINDS) + " tokenizers"
    files = TokenizerFiles(folder, config.family, known)
    with blame(files.path):
        kind = next((kind for kind in KINDS if kind.matches(files)), None)
        if kind is None:
            model = files.model
            fallback = " with SentencePiece's byte_fallback" * bool(model.get("byte_fallback"))
            raise unsupported(
                f"the tokenizer's type is {shown(model.get('type'))}{fallback}", known
            )
        tokens = Tokens(config.settings.count("vocab_size"))
        entries = kind.read(files, tokens)
        add_tokens(files, tokens)
        tokens.pad(folder.warnings)
        kind.check(files, tokens)
        ids, differing = special.choose_ids(files, tokens, config.settings, generation)
    entries |= {
        "tokens": TypedList(ValueType.STRING, tokens.texts),
        "token_type": TypedList(ValueType.INT32, tokens.types),
        **ids,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in entries.items()}
    return Tokenizer(metadata, files.options, differing)
