"""The merges of a BPE, and what they make of a text."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from gg.checkpoint._common.messages import FormatError, check_limit, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.settings import Fixed, shown
from gg.checkpoint._models.vocabularies.files import TokenizerFiles

_FIXED: Fixed = {"continuing_subword_prefix": ("",), "end_of_word_suffix": ("",), "dropout": (0,)}
_KEYS = {"type", "vocab", "merges", "ignore_merges", "byte_fallback", "unk_token", "fuse_unk"}
_LONGEST_TOKEN = 1024  # `apply` takes the square of this


class Merges:
    def __init__(self, files: TokenizerFiles) -> None:
        model = files.model
        model.expect(_FIXED)
        if not model.get("vocab") or model.get("merges") is None:
            raise FormatError("its model lacks the vocab or the merges. Download it again")
        files.warn_of_unknown_in_model(_FIXED, _KEYS)
        # Of two equal merges, tokenizers ranks by the last and llama.cpp by the first.
        self._pairs = list(dict.fromkeys(map(_spelled, reversed(model.items("merges")))))[::-1]

    def __len__(self) -> int:
        return len(self._pairs)

    def listed(self) -> TypedList:
        return TypedList(ValueType.STRING, self._pairs)

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {pair: rank for rank, pair in enumerate(self._pairs)}

    def apply(self, text: str) -> tuple[int, int]:
        """How many tokens the text becomes, and the rank of the last merge on the way."""
        check_limit("characters in a token", len(text), _LONGEST_TOKEN)
        rank_of, none = self._ranks.get, len(self._pairs)
        symbols, last = list(text), none
        ranks = [rank_of(f"{left} {right}", none) for left, right in pairwise(text)]
        while ranks and (best := min(ranks)) < none:
            at, last = ranks.index(best), best
            del ranks[at]
            merged = symbols[at] = symbols[at] + symbols.pop(at + 1)
            if at:
                ranks[at - 1] = rank_of(f"{symbols[at - 1]} {merged}", none)
            if at < len(ranks):
                ranks[at] = rank_of(f"{merged} {symbols[at + 1]}", none)
        return len(symbols), last

    def expect_to_reach(self, texts: Iterable[str], other: str) -> None:
        """ignore_merges changes nothing if the merges make every token of its own text."""
        if missed := [text for text in texts if self.apply(text)[0] > 1]:
            raise FormatError(
                f"its ignore_merges differs from that of {other}, and so would the ids of the "
                f"tokens that no merges make: {some_of(missed)}. Run the folder in transformers"
            )


def _spelled(merge: object) -> str:
    if type(merge) is list and len(merge) == 2 and type(merge[0]) is type(merge[1]) is str:
        merge = " ".join(merge)
    if not isinstance(merge, str) or merge.count(" ") != 1:
        raise FormatError(f"merges holds {shown(merge)}, which is not a pair of tokens")
    return merge
