"""A user's text files as windows of tokens."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import StrPath, counted, printable

Ids: TypeAlias = NDArray[np.int64]
"""(windows, tokens in each)"""

_WINDOW = 512
_PART_CHARACTERS = 2**16  # A tokenizer takes a hundred times a text's size.
_LINE_START = re.compile(r"\n(?=\w)")


def window_of(config: Any) -> int:
    # RoBERTa's positions start at 2.
    unusable = 2 if "roberta" in config.model_type else 0
    return min(_WINDOW, getattr(config, "max_position_embeddings", _WINDOW + 2) - unusable)


def _around_a_text(tokenizer: Any) -> tuple[list[int], list[int]]:
    plain, whole = (tokenizer("a", add_special_tokens=add).input_ids for add in (False, True))
    start = next(i for i in range(len(whole) + 1) if whole[i : i + len(plain)] == plain)
    return whole[:start], whole[start + len(plain) :]


def first_ids(tokenizer: Any) -> list[int]:
    """What the tokenizer puts before every text."""
    return _around_a_text(tokenizer)[0]


def read_windows(
    texts: Sequence[tuple[StrPath, str]], tokenizer: Any, config: Any, most_tokens: int | None
) -> Ids:
    """All the text, or windows spread evenly over it if it has more than `most_tokens`."""
    before, after = _around_a_text(tokenizer)
    length = window_of(config) - len(before) - len(after)
    parts = [
        np.array(tokenizer(part, add_special_tokens=False, verbose=False).input_ids, np.int64)
        for _, text in texts
        for part in _parts(text)
    ]
    ids = np.concatenate([np.empty(0, np.int64), *parts])
    if len(ids) < length:
        names = ", ".join(printable(path) for path, _ in texts)
        raise ValueError(
            f"{names}: the text has {counted(len(ids), 'token')}, and one window needs {length:,}. "
            "Give more text"
        )
    if ids.max() >= config.vocab_size:
        raise ValueError(
            f"the tokenizer gives the id {ids.max():,}, but the model has only "
            f"{config.vocab_size:,} tokens. Use the model's own tokenizer files"
        )
    rows = ids[: len(ids) // length * length].reshape(-1, length)
    if most_tokens is not None and (most := most_tokens // window_of(config)) < len(rows):
        rows = rows[np.arange(most) * len(rows) // most]
    ends = (np.tile(np.array(end, np.int64), (len(rows), 1)) for end in (before, after))
    return np.hstack([next(ends), rows, next(ends)])


def _parts(text: str) -> list[str]:
    """Cut before a line's first word where possible, since no token reaches across that."""
    parts, start = [], 0
    while start < len(text):
        found = _LINE_START.search(text, start + _PART_CHARACTERS, start + 2 * _PART_CHARACTERS)
        end = found.end() if found else start + 2 * _PART_CHARACTERS
        parts.append(text[start:end])
        start = end
    return parts
