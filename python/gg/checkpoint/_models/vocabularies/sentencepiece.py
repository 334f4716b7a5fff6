"""SentencePiece's BPE with byte fallback, as in Llama 2, Mistral, Phi-3 and Gemma.

llama.cpp has two ways to run it. By scores, any two neighbours that spell a token are merged, the
best token first. By merges, as tokenizers does it, it can't put a space after each added token.
"""

from gg.checkpoint._common.messages import FormatError, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.settings import Settings, shown, unrunnable
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.merges import Merges
from gg.checkpoint._models.vocabularies.tokens import SPACE, Ends, Keys, Kind, Tokens, TokenType

# Where a space is put first. The others are the names of Metaspace, which never doubles one.
EACH_PIECE, _ALWAYS, FIRST, NEVER = "each", "always", "first", "never"
SCHEME_KEY = "metaspace.prepend_scheme"
_PREPEND = {"type": "Prepend", "prepend": SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_UTF8_BYTES = (*range(0xC0), *range(0xC2, 0xF5))


def prepend_scheme(metaspace: Settings, files: TokenizerFiles) -> str:
    scheme = metaspace.get("prepend_scheme", _ALWAYS)
    if metaspace.get("replacement") != SPACE or scheme not in (_ALWAYS, FIRST, NEVER):
        raise files.refusal(
            f"the pre_tokenizer is {shown(metaspace.values)}", f"{SPACE} for spaces"
        )
    return NEVER if metaspace.get("add_prefix_space") is False else str(scheme)


class SentencePieceBPE(Kind):
    def __init__(self, files: TokenizerFiles, tokens: Tokens) -> None:
        super().__init__(files, tokens)
        self._merges = Merges(files)
        if files.model.get("ignore_merges"):
            raise unrunnable("the model has ignore_merges and byte_fallback")
        self._read_spaces()
        decoders = ("Replace", "ByteFallback", "Fuse", "Strip", "Metaspace")
        files.expect_steps("decoder", "decoders", *decoders)
        self._compare_with_class()
        tokens.place_ordinary(files.model.part("vocab").values)
        bytes_ = {code: f"<0x{code:02X}>" for code in range(256)}
        for text in tokens.ids.keys() & bytes_.values():
            tokens.place(tokens.ids[text], text, TokenType.BYTE)
        lacking = [code for code in _UTF8_BYTES if bytes_[code] not in tokens.ids]
        if lacking := [code for code in lacking if code > 127 or chr(code) not in tokens.ids]:
            raise FormatError(
                f"it has byte_fallback, but lacks {some_of([bytes_[code] for code in lacking])}, "
                "so llama.cpp would fail on some texts. Run the folder in transformers instead"
            )

    def _read_spaces(self) -> None:
        files, known = self.files, f"spaces as {SPACE}, and no other steps"
        steps = [step.values for step in files.steps("normalizer", "normalizers")]
        splits = list(files.steps("pre_tokenizer", "pretokenizers"))
        self._splits_words, self._replaces = False, bool(steps)
        if steps not in ([], [_REPLACE], [_PREPEND, _REPLACE]):
            raise files.refusal(f"the normalizer is {some_of(list(map(str, steps)))}", known)
        self._prefix = EACH_PIECE if _PREPEND in steps else NEVER
        if steps:  # No space is left for Gemma's Split to find.
            splits = [s for s in splits if s.get("pattern") != {"String": " "} or s.get("invert")]
        if self._prefix == NEVER and [step.get("type") for step in splits] == ["Metaspace"]:
            self._prefix = prepend_scheme(splits[0], files)
            self._splits_words = bool(splits[0].get("split", True))
        elif splits or not steps:
            described = some_of([str(step.get("type")) for step in splits]) or "absent"
            raise files.refusal(f"the pre_tokenizer is {described} under byte_fallback", known)

    def _compare_with_class(self) -> None:
        files, theirs = self.files, NEVER
        if files.class_name == "LlamaTokenizer" and files.options.get("add_prefix_space", True):
            theirs = _ALWAYS if files.options.get("legacy") else FIRST
        if files.rebuilder and theirs != self._prefix:
            files.warn_of_class(f"has another rule for a {SPACE} before a text or after a token")

    def is_normalised(self, text: str) -> bool:
        return self._prefix == EACH_PIECE or (self._replaces and (" " in text or SPACE in text))

    def keys(self, ends: Ends) -> Keys:
        normal = [text for _, text in self.tokens.ordinary()]
        if self._splits_words and (spanning := [text for text in normal if SPACE in text[1:]]):
            raise unrunnable(f"the pre_tokenizer has split, which cuts {some_of(spanning)}")
        scores, unmerged = self._scores()
        keys: Keys = {"scores": scores, "add_space_prefix": self._prefix != NEVER}
        if self._prefix in (_ALWAYS, FIRST):
            keys[SCHEME_KEY] = self._prefix
        # By merges, llama.cpp cuts a text into lines first.
        can_merge = not any("\n" in text and text.strip("\n") for text in normal)
        can_merge &= self._prefix in (FIRST, NEVER)
        # Every chat has text after special tokens, while a plain text has only its first word.
        if can_merge and (unmerged or (self._prefix == FIRST and self.files.has_chat_template())):
            return keys | self._by_merges(ends)
        if unmerged:
            raise FormatError(
                f"its merges don't make the tokens {some_of(unmerged)}, but llama.cpp would. Run "
                "the folder in transformers instead"
            )
        if SCHEME_KEY in keys:
            after = ", or that follows an added token" * (self._prefix == FIRST)
            self.files.warnings.append(
                f"unlike the pre_tokenizer, llama.cpp also puts a space before a text that starts "
                f"with one{after}, as SentencePiece itself does"
            )
        return {"model": "llama", "pre": "default", **keys}

    def _by_merges(self, ends: Ends) -> Keys:
        if self._prefix == FIRST:
            self.files.warnings.append(
                f"builds of llama.cpp that don't read {SCHEME_KEY}, such as b9222, put no space "
                "before a text's first word. Chats are the same in all"
            )
        # The first name makes llama.cpp add BOS, whatever the file says.
        names = ("gemma4", "gemma4") if ends.before is not None else ("gpt2", "sarvam-moe")
        return {
            **dict(zip(("model", "pre"), names, strict=True)),
            "merges": self._merges.listed(),
            "add_space_prefix": False,
        }

    def _scores(self) -> tuple[TypedList, list[str]]:
        """Scores that give the merges' results, but for the tokens that are listed too.

        Two neighbours that spell a token were merged as its text alone would be. So each token is
        only ever met as one pair, and that pair's rank is its score. The two ways differ only where
        that pair is no merge.
        """
        scores, unmerged = [-float(len(self._merges))] * len(self.tokens), []
        for number, text in self.tokens.ordinary():
            pieces, rank = self._merges.apply(text)
            if pieces == 1:
                scores[number] = float(-rank)
            elif pieces == 2:
                unmerged.append(text)
        return TypedList(ValueType.FLOAT32, scores), unmerged
