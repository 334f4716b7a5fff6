"""How added tokens are found in a text. llama.cpp finds each anywhere, just as it is spelled."""

import re
from collections.abc import Iterable, Mapping

from gg.checkpoint._common.messages import FormatError, quoted, some_of
from gg.checkpoint._models import card
from gg.checkpoint._models.settings import Settings, unrunnable
from gg.checkpoint._models.vocabularies.tokens import Kind, TokenType

_NEVER_IN_TEXT = ("mask_token", "pad_token", "unk_token")
# A space, a line end, or a template's escape for one, on the side that each flag strips.
_BESIDE_SPACE = {"lstrip": r"(\s|\\n){}", "rstrip": r"{}(\s|\\n)"}
# With phi3 in general.name, llama.cpp strips what follows each added token but these.
UNSTRIPPED_IN_PHI3 = {"<unk>", "<s>", "<|endoftext|>"}


class Matching:
    """Refuses the flags that llama.cpp ignores. Where only odd texts would differ, it warns."""

    def __init__(self, kind: Kind, added: Mapping[str, Settings]) -> None:
        self.metadata: dict[str, str] = {}
        flags = ["single_word", "normalized", *(_BESIDE_SPACE if kind.keeps_spaces else ())]
        if kind.keeps_spaces and _strips_as_phi3(added):
            flags.remove("rstrip")
            name, mended = re.subn("(?i)(?<=phi)_(?=3)", "-", card.harmless_name(kind.files.folder))
            self.metadata["general.name"] = name if mended else f"{name} (Phi-3's tokenizer)"

        roles = {name: token.text("content") for name, token in kind.files.named.items()}
        idle = {text for name, text in roles.items() if name in _NEVER_IN_TEXT}
        idle -= {text for name, text in roles.items() if name not in _NEVER_IN_TEXT}
        self._ignored: dict[str, list[str]] = {}
        for flag in flags:
            texts = [text for text, token in added.items() if token.get(flag)]
            if flag == "normalized":
                texts = [text for text in texts if text not in idle and kind.is_normalised(text)]
            for text in texts:
                is_control = kind.tokens.types[kind.tokens.ids[text]] == TokenType.CONTROL
                if text not in idle and (flag == "single_word" or not is_control):
                    raise _refusal(text, flag)
            if texts:
                self._ignored[flag] = texts
                noun = "token" if len(texts) == 1 else "tokens"
                kind.files.warnings.append(
                    f"llama.cpp ignores {flag} on the {noun} {some_of(texts)}"
                )

    def check_templates(self, templates: Iterable[str]) -> None:
        """There, a space beside a token would make every chat differ."""
        for template in templates:
            for flag, pattern in _BESIDE_SPACE.items():
                for text in self._ignored.get(flag, ()):
                    if text in template and re.search(pattern.format(re.escape(text)), template):
                        raise _refusal(text, flag, " and a space beside it in the chat_template")


def _strips_as_phi3(added: Mapping[str, Settings]) -> bool:
    unstripped = {text for text, token in added.items() if not token.get("rstrip")}
    return "</s>" in added and unstripped == UNSTRIPPED_IN_PHI3


def _refusal(text: str, flag: str, more: str = "") -> FormatError:
    return unrunnable(
        f"the added token {quoted(text)} has {flag}{more}",
        f"If your texts are the same without it, set {flag} to false in the tokenizer's files",
    )
