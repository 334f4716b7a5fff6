"""A tokenizer, from its Hugging Face files to GGUF's metadata. Each kind has a file of its own."""

from typing import Any, NamedTuple

from gg.checkpoint._common.messages import blame
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.config import Config
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.generation import Generation
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._models.vocabularies import special
from gg.checkpoint._models.vocabularies.added import add_tokens
from gg.checkpoint._models.vocabularies.bpe import ByteLevelBPE
from gg.checkpoint._models.vocabularies.classes import KindName
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.matching import Matching
from gg.checkpoint._models.vocabularies.sentencepiece import SentencePieceBPE
from gg.checkpoint._models.vocabularies.tokens import Kind, Tokens
from gg.checkpoint._models.vocabularies.unigram import Unigram
from gg.checkpoint._models.vocabularies.wordpiece import WordPiece

# The files decide which of these a tokenizer is, never the model's family.
KINDS: dict[KindName, type[Kind]] = {
    KindName.BYTE_LEVEL: ByteLevelBPE,
    KindName.SENTENCEPIECE: SentencePieceBPE,
    KindName.WORDPIECE: WordPiece,
    KindName.UNIGRAM: Unigram,
}


class Tokenizer(NamedTuple):
    metadata: dict[str, Any]
    options: Settings  # those that transformers makes it with
    differing: list[str]  # the names in a chat template for which llama.cpp has other text
    matching: Matching


def read_tokenizer(folder: ModelFolder, config: Config, generation: Generation) -> Tokenizer:
    files = TokenizerFiles(folder, config.family)
    with blame(files.path):
        tokens = Tokens(config.settings.count("vocab_size"))
        kind = KINDS[files.kind](files, tokens)
        matching = Matching(kind, add_tokens(kind))
        tokens.pad(folder.warnings)
        ends = special.read_ends(files, tokens)
        ids, differing = special.choose_ids(files, tokens, ends, config.settings, generation)
        own = kind.keys(ends)
    entries = {
        **own,
        "tokens": TypedList(ValueType.STRING, tokens.texts),
        "token_type": TypedList(ValueType.INT32, tokens.types),
        **ids,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in (entries | own).items()}
    return Tokenizer(metadata | matching.metadata, files.options, differing, matching)
