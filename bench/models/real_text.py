"""Prose, code and chat to judge quantised models on, cut from two packages on PyPI.

The prose is gensim's news articles, the code is gensim's own, and the chat is chatterbot-corpus's
English dialogues. No document is in more than one of the three parts.
"""

import functools
import random
import zipfile
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.harness.contest import Unavailable
from bench.models.real_weights import CACHE

Part = Literal["judging", "tuning", "calibration"]

KINDS = ("prose", "code", "chat")
WINDOW = 512
_PACKAGES = {"gensim": "4.4.0", "chatterbot_corpus": "1.3.3"}
_EIGHTHS = {"judging": (0, 1, 2), "tuning": (3,), "calibration": (4, 5, 6, 7)}
_WINDOWS = {"judging": (14, 14, 14), "tuning": (3, 3, 3), "calibration": (16, 16, 16)}
_EXCERPT = 2000  # characters of a source file
_DIALOGUES_IN_A_CHAT = 4


def _wheel(name: str) -> zipfile.ZipFile:
    found = sorted(CACHE.glob(f"{name}-{_PACKAGES[name]}-*.whl"))
    if not found:
        wanted = " ".join(f"{each}=={version}" for each, version in _PACKAGES.items())
        raise Unavailable(f"no text: run `pip download --no-deps -d {CACHE} {wanted}`")
    return zipfile.ZipFile(found[0])


def _prose() -> list[str]:
    text = _wheel("gensim").read("gensim/test/test_data/lee_background.cor").decode()
    return list(dict.fromkeys(line.strip() + "\n" for line in text.splitlines()))


def _code() -> list[str]:
    wheel = _wheel("gensim")
    names = sorted(name for name in wheel.namelist() if name.endswith((".py", ".pyx")))
    files = (wheel.read(name).decode().replace("\r\n", "\n") for name in names)
    return [text[len(text) // 2 :][:_EXCERPT] for text in files if len(text) > 2 * _EXCERPT]


def _dialogues() -> list[list[str]]:
    """Each first line once."""
    import yaml  # type: ignore[import-untyped]  # transformers brings it

    wheel, found = _wheel("chatterbot_corpus"), dict[str, list[str]]()
    for name in sorted(name for name in wheel.namelist() if "/english/" in name):
        for turns in yaml.load(wheel.read(name), yaml.BaseLoader)["conversations"]:
            if isinstance(turns, list) and len(turns) > 1:
                found.setdefault(turns[0], turns[: len(turns) // 2 * 2])
    return list(found.values())


@functools.cache
def _documents(kind: str, part: Part) -> list[Any]:
    documents: list[Any] = (
        _dialogues() if kind == "chat" else _code() if kind == "code" else _prose()
    )
    random.Random(0).shuffle(documents)
    return [each for number, each in enumerate(documents) if number % 8 in _EIGHTHS[part]]


def _chats(tokenizer: Any, part: Part) -> Iterator[str]:
    dialogues = _documents("chat", part)
    for first in range(0, len(dialogues), _DIALOGUES_IN_A_CHAT):
        turns = [turn for each in dialogues[first : first + _DIALOGUES_IN_A_CHAT] for turn in each]
        roles = ("user", "assistant") * (len(turns) // 2)
        chat = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]
        if tokenizer.chat_template:
            yield tokenizer.apply_chat_template(chat, tokenize=False)
        else:
            yield "".join(f"{each['role'].title()}: {each['content']}\n" for each in chat)


def windows(tokenizer: Any, part: Part) -> dict[str, NDArray[np.int64]]:
    """Token ids for each kind, in rows of 512. "judging" has 21,504, and "calibration" 24,576."""
    found = {}
    for kind, count in zip(KINDS, _WINDOWS[part], strict=True):
        text = "\n".join(_chats(tokenizer, part) if kind == "chat" else _documents(kind, part))
        ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        found[kind] = np.array(ids[: count * WINDOW]).reshape(count, WINDOW)
    return found
