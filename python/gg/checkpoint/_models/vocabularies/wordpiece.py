"""WordPiece, as in BERT."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.settings import Settings, shown, unrunnable
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.tokens import SPACE, Ends, Keys, Kind, Tokens

_KEYS = {"type", "vocab", "unk_token", "continuing_subword_prefix", "max_input_chars_per_word"}
_USUAL_LONGEST_WORD = 100


class WordPiece(Kind):
    keeps_spaces = False

    def __init__(self, files: TokenizerFiles, tokens: Tokens) -> None:
        super().__init__(files, tokens)
        files.warn_of_unknown_in_model(_KEYS)
        normalizer = _only_step(files, "normalizer", "normalizers", "BertNormalizer")
        _only_step(files, "pre_tokenizer", "pretokenizers", "BertPreTokenizer")
        files.expect_steps("decoder", "decoders", "WordPiece")
        normalizer.expect({"clean_text": (True,), "handle_chinese_chars": (True,)})
        files.options.expect({"tokenize_chinese_chars": (True,)})
        longest = files.model.count("max_input_chars_per_word", _USUAL_LONGEST_WORD)
        if longest < _USUAL_LONGEST_WORD:
            raise unrunnable(f"max_input_chars_per_word is {longest}")
        # BertTokenizer puts its own options in place of the file's, in every release.
        given = files.options if files.rebuilder else normalizer
        self._lowers = given.flag("do_lower_case" if files.rebuilder else "lowercase", True)
        self._strips_accents = given.flag("strip_accents", self._lowers)
        tokens.place_ordinary(files.model.part("vocab").values)

    def is_normalised(self, text: str) -> bool:
        return self._lowers and text.lower() != text.upper()

    def keys(self, ends: Ends) -> Keys:
        files, unknown = self.files, self.files.model.text("unk_token")
        if ends.before is None or ends.after is None:
            raise FormatError(
                "the post_processor doesn't put a token at each end of a text, and llama.cpp does "
                "for every WordPiece. Run the folder in transformers instead"
            )
        if unknown not in self.tokens.ids:
            raise FormatError(f"its vocab lacks the unk_token, {shown(unknown)}")
        keys: Keys = {"model": "bert", "pre": "default", "seperator_token_id": ends.after}
        keys["unknown_token_id"] = self.tokens.ids[unknown]
        if "mask_token" not in files.named:  # llama.cpp would take 103, and fail if there is none
            keys["mask_token_id"] = keys["unknown_token_id"]
        if self._strips_accents:
            files.warnings.append(
                "in stripping accents, llama.cpp also drops letters of Korean and Indic scripts"
            )
        if not (self._lowers and self._strips_accents):
            keys["normalizer.lowercase"] = self._lowers
            keys["normalizer.strip_accents"] = self._strips_accents
            files.warnings.append(
                "the tokenizer keeps capitals or accents. Builds of llama.cpp that don't read "
                "normalizer.lowercase, such as b9222, drop both, and give other tokens"
            )
        self._respell(files.model.text("continuing_subword_prefix"))
        return keys

    def _respell(self, prefix: str) -> None:
        """llama.cpp marks the tokens that start a word, and not those that continue one."""
        texts, normal = self.tokens.texts, dict(self.tokens.ordinary())
        if not prefix:
            raise unrunnable("continuing_subword_prefix is empty")
        taken = {text for number, text in enumerate(texts) if number not in normal}
        for number, text in normal.items():
            rest = text.removeprefix(prefix)
            new = rest if rest and rest != text else SPACE + text
            # Such a token would pass for another. No word holds a space, so this hides it.
            is_mistakable = new in taken or (new == rest and new.startswith(SPACE))
            texts[number] = f"{text} {number}" if is_mistakable else new


def _only_step(files: TokenizerFiles, stage: str, children: str, name: str) -> Settings:
    steps = files.expect_steps(stage, children, name)
    if len(steps) != 1:
        raise files.refusal(f"the {stage} has {len(steps)} steps", f"one {name}")
    return steps[0]
