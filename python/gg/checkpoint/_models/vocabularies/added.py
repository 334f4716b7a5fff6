"""Tokens that are found in a text before it is split, with the ids that transformers gives them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gg.checkpoint._common.messages import FormatError, blame, quoted, some_of
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.tokens import SPACE, Kind, TokenType

_LOOKS_LIKE_CONTROL = re.compile(r"<[|\uff5c].*[|\uff5c]>")
# Gemma 4's, around thoughts and calls. llama.cpp's chat parser wouldn't see them as control tokens.
_PARSED_IN_REPLIES = re.compile(
    r'<\|(channel|tool_call|tool_response)>|<(channel|tool_call|tool_response)\|>|<\|"\|>'
)
_MEDIA = re.compile("image|audio|video|vision|[be]o[iav]_")


class _Added(NamedTuple):
    token: Settings
    stated_id: int | None
    must_fit: bool  # or else it is left out if the model has no embedding for it


def add_tokens(kind: Kind) -> dict[str, Settings]:
    """A token that the vocabulary lacks gets the next free id, whichever id its file states."""
    files, tokens, entries = kind.files, kind.tokens, dict[str, Settings]()
    next_id, moved, left_out = len(tokens.ids), list[str](), list[str]()
    # A text model may share its tokenizer with one that sees, as Gemma 3 1B does.
    for_media = {t.text("content") for name, t in files.named.items() if _MEDIA.match(name)}
    for token, stated_id, must_fit in _in_order(files):
        text = token.text("content")
        if not text or (stated_id is None and text in entries):
            continue
        number = tokens.ids.get(text, next_id)
        if number >= len(tokens) and (not must_fit or text in for_media):
            left_out.append(text)
            continue
        if text not in tokens.ids and number < len(tokens) and tokens.texts[number]:
            raise FormatError(
                f"the ids of its vocab have gaps, so transformers gives the added token "
                f"{quoted(text)} the id of {quoted(tokens.texts[number])}. List it in the vocab too"
            )
        is_new = text not in tokens.ids
        next_id += is_new
        # Gemma adds its runs of spaces. llama.cpp would print an added token as it is spelled.
        if is_new or text.strip(SPACE) or token.get("special"):
            tokens.place(number, text, _type_of(text, token))
        entries[text] = token
        moved += [text] * (stated_id not in (None, number))
    if moved:
        files.warnings.append(
            f"these added tokens have the ids that transformers gives them, and not those that "
            f"their files state: {some_of(list(dict.fromkeys(moved)))}"
        )
    if left_out:
        files.warnings.append(
            f"these added tokens are left out, since the model has no embeddings for them: "
            f"{some_of(list(dict.fromkeys(left_out)))}"
        )
    return entries


def _type_of(text: str, token: Settings) -> TokenType:
    is_control = token.get("special") or _LOOKS_LIKE_CONTROL.fullmatch(text)
    is_hidden = is_control and not _PARSED_IN_REPLIES.fullmatch(text)
    return TokenType.CONTROL if is_hidden else TokenType.USER_DEFINED


def _in_order(files: TokenizerFiles) -> Iterator[_Added]:
    own = [_Added(t, t.count("id", least=0), True) for t in files.stages.parts("added_tokens")]
    listed = sorted(_listed(files), key=lambda entry: entry.stated_id or 0)
    if files.has_older_files:  # tokenizer.json wins over added_tokens.json, id by id
        taken = {entry.stated_id for entry in own}
        listed = [entry for entry in listed if entry.stated_id not in taken]
    elif files.rebuilder:
        texts = {entry.token.text("content") for entry in listed}
        if lost := [text for entry in own if (text := entry.token.text("content")) not in texts]:
            files.warn_of_class(
                f"loses the added_tokens that added_tokens_decoder lacks: {some_of(lost)}"
            )
    both = own + listed
    yield from sorted(both, key=lambda entry: entry.stated_id or 0) if files.rebuilder else both
    yield from (_Added(token, None, False) for token in (*files.named.values(), *files.unnamed))


def _listed(files: TokenizerFiles) -> Iterator[_Added]:
    for number, token in files.options.part("added_tokens_decoder").values.items():
        if not re.fullmatch("[0-9]{1,9}", number):
            raise FormatError(f"added_tokens_decoder has the id {quoted(number)}")
        yield _Added(Settings(token, "an added token"), int(number), True)
    if files.has_older_files and (path := files.folder.find("added_tokens.json")):
        ids = files.folder.settings(path)
        special = {token.text("content") for token in (*files.named.values(), *files.unnamed)}
        with blame(path):
            for text in ids.values:
                token = Settings({"content": text, "special": text in special})
                yield _Added(token, ids.count(text, least=0), False)
