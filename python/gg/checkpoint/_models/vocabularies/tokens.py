"""The table of tokens that every kind of vocabulary fills."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._models.settings import shown
from gg.checkpoint._models.vocabularies.files import TokenizerFiles

SPACE = "\u2581"  # as SentencePiece spells it
Keys = dict[str, Any]  # of GGUF, without "tokenizer.ggml."


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Tokens:
    """One token for each of a model's embeddings."""

    def __init__(self, size: int) -> None:
        self.texts, self.types = [""] * size, [int(TokenType.UNUSED)] * size
        self.ids: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.texts)

    def place(self, number: object, text: str, kind: TokenType) -> None:
        if not is_integer(number):
            raise FormatError(f"the id of {quoted(text)} is {shown(number)}, not an integer")
        if not 0 <= number < len(self.texts):
            raise FormatError(
                f"the token {quoted(text)} has the id {number}, but the model's vocab_size is "
                f"{len(self):,}. Use the model's own tokenizer, or resize its embeddings"
            )
        if self.types[number] != TokenType.UNUSED and self.texts[number] != text:
            raise FormatError(
                f"{quoted(self.texts[number])} and {quoted(text)} share the id {number}"
            )
        self.texts[number], self.types[number], self.ids[text] = text, int(kind), number

    def place_ordinary(self, ids: Mapping[str, Any]) -> None:
        """The first tokens of an empty table."""
        texts, types, normal, size = self.texts, self.types, int(TokenType.NORMAL), len(self)
        for text, number in ids.items():
            if type(number) is int and 0 <= number < size and types[number] != normal:
                texts[number], types[number] = text, normal
            else:
                self.place(number, text, TokenType.NORMAL)  # which says what is wrong
        self.ids = dict(ids)

    def of_type(self, kind: TokenType) -> list[int]:
        wanted = int(kind)
        return [number for number, each in enumerate(self.types) if each == wanted]

    def ordinary(self) -> Iterator[tuple[int, str]]:
        return ((number, self.texts[number]) for number in self.of_type(TokenType.NORMAL))

    def pad(self, warnings: list[str]) -> None:
        unused = self.of_type(TokenType.UNUSED)
        for number in unused:
            text = f"[PAD{number}]"
            while text in self.ids:  # llama.cpp loads no vocabulary with a token twice
                text += "]"
            self.texts[number] = text
        if unused:
            warnings.append(f"the vocabulary is padded with {len(unused):,} unused tokens")


class Ends(NamedTuple):
    """The ids that the tokenizer puts around every text, and between the texts of a pair."""

    before: int | None
    after: int | None
    between: list[Any]


class Kind:
    """A kind of vocabulary. Added and special tokens are the same for all, and not its job.

    The constructor refuses the steps that llama.cpp lacks, and places the ordinary tokens.
    """

    keeps_spaces = True  # or else they only part the words, and stripping them changes nothing

    def __init__(self, files: TokenizerFiles, tokens: Tokens) -> None:
        self.files, self.tokens = files, tokens

    def is_normalised(self, text: str) -> bool:
        """Whether an added token with the flag `normalized` is found in other texts for it."""
        return False

    def keys(self, ends: Ends) -> Keys:
        """Called once the added tokens are there too. It may replace the keys of all kinds."""
        raise NotImplementedError
