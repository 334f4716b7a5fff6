"""Text that a model writes for itself: prose, code and chat, in the languages that it knows."""

import datetime
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from gg._calibrate import openings
from gg._calibrate.text import Ids, first_ids, window_of

_PIECES_IN_A_WINDOW = 2  # Short pieces are cheaper to write, and differ more.
_MOST_AT_ONCE = 64
_MOST_CACHE_BYTES = 3 * 2**29
# How much more surprising than the English one a sample may be, to a model that knows its language.
_MOST_SURPRISE = 1.6
_CHAT_SHARE, _CODE_SHARE = 0.3, 0.2
_SHARE_OF_A_LANGUAGE, _SHARE_OF_ALL_LANGUAGES = 0.04, 0.3
_PLACEHOLDER = "<the request>"
_DAY = datetime.datetime(2025, 1, 1)


def write(
    model: Any, tokenizer: Any, windows: int, seed: int, advance: Callable[[float], None]
) -> Ids:
    """`advance` hears of each share of the work."""
    length = window_of(model.config) // _PIECES_IN_A_WINDOW
    random = np.random.default_rng(seed)
    with torch.no_grad():
        pieces = _plan(model, tokenizer, windows * _PIECES_IN_A_WINDOW, random)
        batches = np.array_split(range(len(pieces)), -(-len(pieces) // _at_once(model.config)))
        step = 1 / (length * len(batches))
        written = [
            _continue(model, [pieces[i] for i in batch], length, random, lambda: advance(step))
            for batch in batches
        ]
    ids = random.permutation(np.concatenate(written)).reshape(windows, -1)
    for row in ids[1::2]:  # A text may also start anywhere.
        row[:] = np.roll(row, random.integers(length))
    first = first_ids(tokenizer)
    ids[:, : len(first)] = first
    return ids


def cache_bytes(config: Any) -> int:
    """What the keys and values take while the model writes."""
    return _at_once(config) * _cache_bytes_of_a_piece(config)


def _cache_bytes_of_a_piece(config: Any) -> int:
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    values = 2 * config.num_hidden_layers * getattr(config, "num_key_value_heads", heads) * size
    return int(4 * values * window_of(config) // _PIECES_IN_A_WINDOW)


def _at_once(config: Any) -> int:
    return min(_MOST_AT_ONCE, max(1, _MOST_CACHE_BYTES // _cache_bytes_of_a_piece(config)))


class _Piece:
    """The tokens that are put in the model's mouth: an opening, and another when a text ends."""

    def __init__(self, starts: Iterator[list[int]], stops: Sequence[int]) -> None:
        self._starts, self._stops = starts, stops
        self._forced = deque(next(starts))

    def next_token(self, sampled: int) -> int:
        if self._forced:
            return self._forced.popleft()
        if sampled in self._stops:
            self._forced.extend(next(self._starts))
        return sampled


def _plan(model: Any, tokenizer: Any, count: int, random: np.random.Generator) -> list[_Piece]:
    first, stops = first_ids(tokenizer), model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]

    def encode(text: str) -> list[int]:
        ids: list[int] = tokenizer(text, add_special_tokens=False).input_ids
        return ids if ids[: len(first)] == first else first + ids

    def pieces(share: float, texts: Sequence[str], before: str = "") -> list[_Piece]:
        starts = itertools.cycle(encode(before + texts[i]) for i in random.permutation(len(texts)))
        # A chat goes on after a stop token, which only ends a turn.
        return [_Piece(starts, () if before else stops) for _ in range(round(share * count))]

    def surprise(language: openings.Language) -> float:
        ids = torch.tensor(encode("\n" + language.sample)[: window_of(model.config)])
        logits = model(ids[None], use_cache=False).logits[0, :-1]
        return float(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum"))

    limit = _MOST_SURPRISE * surprise(openings.ENGLISH)
    known = [each for each in openings.OTHER_LANGUAGES if surprise(each) < limit]
    chat = _before_a_request(tokenizer)
    planned = pieces(_CHAT_SHARE, openings.REQUESTS, chat) if chat else []
    if surprise(openings.CODE) < limit / _MOST_SURPRISE:
        planned += pieces(_CODE_SHARE, openings.CODE.openings)
    for language in known:
        share = min(_SHARE_OF_A_LANGUAGE, _SHARE_OF_ALL_LANGUAGES / len(known)) / 2
        planned += pieces(share, language.openings) + pieces(share, language.openings, chat)
    return (planned + pieces(1, openings.ENGLISH.openings))[:count]


def _before_a_request(tokenizer: Any) -> str:
    """A chat up to the user's first word, or nothing if the model has no chat format."""
    import jinja2

    try:
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": _PLACEHOLDER}],
            tokenize=False,
            # Some templates would give today's date, and so another file tomorrow.
            strftime_now=_DAY.strftime,
        )
    except (ValueError, TypeError, jinja2.TemplateError):
        return ""
    before, found, _ = chat.partition(_PLACEHOLDER)
    return str(before) if found else ""


def _continue(
    model: Any,
    pieces: list[_Piece],
    length: int,
    random: np.random.Generator,
    stepped: Callable[[], None],
) -> Ids:
    """Sample at temperature 1, so that the text is what the model expects to meet."""
    ids, cache = np.zeros((len(pieces), length), np.int64), None
    sampled = [0] * len(pieces)
    for position in range(length):
        if position:
            last = torch.from_numpy(ids[:, position - 1 : position].copy())
            result = model(last, use_cache=True, **({cache[0]: cache[1]} if cache else {}))
            cache = next((name, result[name]) for name in result if name != "logits")
            sampled = sample(result.logits[:, -1], random).tolist()
        ids[:, position] = list(map(_Piece.next_token, pieces, sampled))
        stepped()
    return ids


def sample(logits: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """A token for each row."""
    sums = logits.softmax(-1).cumsum_(-1)
    if not sums[:, -1].isfinite().all():
        raise ValueError("the model's logits hold a NaN or an infinity. Get a sound copy of it")
    levels = torch.from_numpy(random.random((len(logits), 1), np.float32)) * sums[:, -1:]
    return torch.searchsorted(sums, levels)[:, 0]
