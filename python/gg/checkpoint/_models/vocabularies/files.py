"""A tokenizer's files, read in the order and with the precedence that AutoTokenizer gives them."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, blame, quoted
from gg.checkpoint._models.families.schema import Family
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.settings import Fixed, Settings, shown, unsupported
from gg.checkpoint._models.vocabularies.classes import KindName, rebuilder_of
from gg.checkpoint._models.vocabularies.large_json import read_stages

ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_LISTS = ("extra_special_tokens", "additional_special_tokens")
CLEAN_UP = "clean_up_tokenization_spaces"
CLEAN_UP_BPE = f"{CLEAN_UP}_for_bpe_even_though_it_will_corrupt_output"

_FIXED: Fixed = {"split_special_tokens": (False,), "fast_tokenizer_files": (), "init_inputs": ([],)}
_READ = {
    *("added_tokens_decoder", "model_specific_special_tokens", *_LISTS, CLEAN_UP, CLEAN_UP_BPE),
    *("add_bos_token", "add_eos_token", "add_prefix_space", "chat_template", "tokenizer_class"),
    *("auto_map", "legacy", "do_lower_case", "strip_accents", "tokenize_chinese_chars"),
    "fix_mistral_regex",
}
_INERT = {
    # Each call decides whether to pad and to truncate, and what to return.
    *("model_max_length", "max_len", "max_length", "stride", "truncation_side", "padding_side"),
    *("truncation_strategy", "pad_to_multiple_of", "pad_token_type_id", "model_input_names"),
    # These concern the messages of a chat, before or after the tokenizer.
    *("response_template", "response_schema", "chat_control_tokens", "sanitize_control_tokens"),
    # With a tokenizer.json, nothing reads these.
    *("errors", "sp_model_kwargs", "spaces_between_special_tokens", "from_slow"),
    *("use_default_system_prompt", "use_fast", "trust_remote_code", "trim_offsets"),
    *("do_basic_tokenize", "never_split", "extra_ids"),
    # And these are notes.
    *("backend", "is_local", "local_files_only", "name_or_path", "processor_class", "verbose"),
    *("files_loaded", "vocab_size", "vocab_file", "merges_file", "tokenizer_file"),
    *("special_tokens_map_file", "pretokenize_regex"),
}
_STAGES = {"normalizer", "pre_tokenizer", "model", "post_processor", "decoder", "added_tokens"}
_INERT_STAGES = {"version", "truncation", "padding"}
_PLAIN_CLASSES = ("TokenizersBackend", "PreTrainedTokenizer", "PythonBackend")


class TokenizerFiles:
    def __init__(self, folder: ModelFolder, family: Family) -> None:
        self.folder, self.warnings = folder, folder.warnings
        path = folder.find("tokenizer.json")
        if path is None:
            with blame(folder.path):
                raise FormatError(
                    "it has no tokenizer.json. Download that too, or write it with transformers' "
                    "AutoTokenizer.from_pretrained(...).save_pretrained(...)"
                )
        self.path, self.stages = path, read_stages(folder, path)
        folder.warn_of_unknown(path, self.stages.others(_STAGES, _INERT_STAGES))
        with blame(path):
            self.model = self.stages.part("model")
            self.kind = _kind_of(self.model)

        own = folder.find("tokenizer_config.json")
        if own is None:
            self.warnings.append(
                "the folder has no tokenizer_config.json, which names the special tokens and often "
                "holds the chat_template. If the model has one, download it too"
            )
        given = folder.settings(own)
        # transformers reads the two older files only where this newer list is absent.
        self.has_older_files = "added_tokens_decoder" not in given.values
        older = folder.find("special_tokens_map.json") if self.has_older_files else None
        self.options = Settings({**given.values, **folder.settings(older).values})
        with blame(own or older or folder.path):
            self.options.expect(_FIXED)
            self.class_name = self._class_name(family)
            self.rebuilder = rebuilder_of(self.class_name, self.kind)
            self.named = self._named_tokens()
            self.unnamed = [_token(token, key) for key in _LISTS for token in self._list(key)]
        folder.warn_of_own_code(own, given)
        folder.warn_of_unknown(own or older, self.options.others(_FIXED, _READ, _INERT, self.named))
        if self.class_name and not self.rebuilder:
            self.warn_of_class("may tokenise otherwise")

    def steps(self, stage: str, children: str) -> Iterator[Settings]:
        """A stage of the tokenizer, with its sequences flattened."""
        pending = [self.stages.part(stage)] if self.stages.get(stage) else []
        while pending:
            step = pending.pop()
            if step.get("type") == "Sequence":
                pending += reversed(step.parts(children))
            else:
                yield step

    def expect_steps(self, stage: str, children: str, *types: str) -> list[Settings]:
        """The stage's steps, if each is of one of these types."""
        steps = list(self.steps(stage, children))
        for step in steps:
            if step.get("type") not in types:
                raise self.refusal(
                    f"the {stage} has the step {shown(step.get('type'))}", " or ".join(types)
                )
        return steps

    def refusal(self, what: str, known: str) -> FormatError:
        return unsupported(what, f"{self.kind.value} tokenizers with {known}")

    def has_chat_template(self) -> bool:
        return bool(self.options.get("chat_template") or self.folder.find("chat_template.jinja"))

    def warn_of_unknown_in_model(self, *known: Container[str]) -> None:
        keys = [f"model.{key}" for key in self.model.others(*known)]
        self.folder.warn_of_unknown(self.path, keys)

    def warn_of_class(self, difference: str) -> None:
        self.warnings.append(
            f"the result follows tokenizer.json. In transformers, its tokenizer_class is "
            f"{quoted(str(self.class_name))}, which {difference}"
        )

    def _class_name(self, family: Family) -> str | None:
        """None for a class that runs tokenizer.json as it is."""
        name = self.options.get("tokenizer_class", self.folder.config.get("tokenizer_class"))
        if name is None or family.forces_tokenizer_class:
            name = family.tokenizer_class or _PLAIN_CLASSES[0]
        name = str(name).removesuffix("Fast")
        is_passed_over = name == "LlamaTokenizer" and self.kind is KindName.BYTE_LEVEL
        return None if name in _PLAIN_CLASSES or is_passed_over else name

    def _named_tokens(self) -> dict[str, Settings]:
        """By their names in a chat template, such as eos_token."""
        roles = self.rebuilder.default_tokens if self.rebuilder else {}
        given: dict[str, Any] = {f"{role}_token": roles.get(role) for role in ROLES}
        for key, value in self.options.values.items():
            if key in given or (key.endswith("_token") and isinstance(value, (str, dict))):
                given[key] = value
        for key in ("model_specific_special_tokens", *_LISTS):
            if isinstance(self.options.get(key), Mapping):
                given |= self.options.get(key)
        return {key: _token(value, key) for key, value in given.items() if value}

    def _list(self, key: str) -> list[Any]:
        is_hidden = key != _LISTS[0] and self._list(_LISTS[0])  # the old name yields to the new
        if is_hidden or isinstance(self.options.get(key), Mapping):
            return []
        return self.options.items(key)


def _token(value: object, key: str) -> Settings:
    fields = {"content": value} if isinstance(value, str) else Settings(value, quoted(key)).values
    token = Settings({**fields, "special": True})
    token.text("content")
    return token


def _kind_of(model: Settings) -> KindName:
    """Older files have no type, and tokenizers tells it by their keys."""
    guess = "WordPiece" if "max_input_chars_per_word" in model.values else "BPE"
    name = model.get("type", "Unigram" if isinstance(model.get("vocab"), list) else guess)
    if name == "BPE":
        return KindName.SENTENCEPIECE if model.get("byte_fallback") else KindName.BYTE_LEVEL
    if name in (KindName.WORDPIECE.value, KindName.UNIGRAM.value):
        return KindName(name)
    known = ", ".join(kind.value for kind in KindName)
    raise unsupported(f"the tokenizer's type is {shown(name)}", f"these kinds: {known}")
