"""An adapter's folder: its configuration, its tensors by module, and its other files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gg.checkpoint._common.messages import FormatError, bad_file, blame, quoted
from gg.checkpoint._read import folders
from gg.checkpoint._read.files import read_json_file
from gg.checkpoint._read.shards import read_weights
from gg.checkpoint._sources.lora.config import MERGE_WITH_PEFT, LoraConfig
from gg.checkpoint._sources.source import Stored, stored_tensors

ADAPTER_CONFIG = "adapter_config.json"
# The parts of a module, as the end of a tensor's name.
DOWN, UP, UP_BIAS = "lora_A.weight", "lora_B.weight", "lora_B.bias"
EMBEDDING_DOWN, EMBEDDING_UP = "lora_embedding_A", "lora_embedding_B"
MAGNITUDES = "lora_magnitude_vector"
TOKENS = "token_adapter.trainable_tokens_delta"

_PART = re.compile(
    rf"(?P<module>.+?)\.(?:(?P<part>{DOWN}|{UP}|{UP_BIAS}|{EMBEDDING_DOWN}|{EMBEDDING_UP}|{TOKENS})"
    rf"|(?P<dora>{MAGNITUDES})(?:\.weight)?"
    r"|(?:(?:token_adapter\.)?base_layer\.)?(?P<own>[^.]+))"
)
# When it saves embeddings, PEFT adds these to what it will load.
_REDUNDANT = re.compile(
    r"\.(original_module|modules_to_save(\.[^.]+)?|trainable_tokens_\w+)\.[^.]+$"
)

_VOCABULARY = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt")
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_TEMPLATES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates")


def has_adapter(folder: Path) -> bool:
    return folders.named(os.listdir(folder), ADAPTER_CONFIG) is not None


class Adapter:
    """`path` is the folder that PEFT saved, or one of its two files."""

    def __init__(self, path: Path) -> None:
        path.stat()  # which says so if it is missing
        self.folder = path if path.is_dir() else path.parent
        self._names = sorted(os.listdir(self.folder))
        config_name = folders.named(self._names, ADAPTER_CONFIG)
        if path.suffix.lower() == ".gguf" or config_name is None:
            raise bad_file(
                path,
                f"it is no PEFT adapter, which is a folder with {ADAPTER_CONFIG} and "
                f"{folders.PEFT}.safetensors. Name the folder that save_pretrained wrote",
            )
        self.config_path = self.folder / config_name
        with blame(self.config_path):
            values = read_json_file(self.config_path, "the configuration", unique_keys=False)
            self.config = LoraConfig(values)
        weights = read_weights(
            self._find_weights() if path in (self.folder, self.config_path) else path
        )
        self.path = weights.path
        self.files = [self.config_path, weights.path, *(file.path for file in weights.files)]
        self.modules: dict[str, dict[str, Stored]] = {}
        with blame(self.path):
            self._sort(stored_tensors(weights).values())

    def _find_weights(self) -> Path:
        if found := folders.standard_names(self._names, folders.PEFT):
            return self.folder / found[0]
        if pickle := folders.named(self._names, f"{folders.PEFT}.bin"):
            advice = "Load it in PEFT and save it again, which gives safetensors"
            raise bad_file(self.folder / pickle, f"it is a pickle, which gg doesn't read. {advice}")
        cause = f"it has {ADAPTER_CONFIG}, but {folders.PEFT}.safetensors is missing"
        raise bad_file(self.folder, f"{cause}. Download or copy that too")

    def _sort(self, tensors: Iterable[Stored]) -> None:
        for tensor in tensors:
            if _REDUNDANT.search(tensor.name):
                continue
            match = _PART.fullmatch(tensor.name.removeprefix("base_model.model."))
            if not match or "lora_" in f"{match['module']}.{match['own']}".replace("_lora_", ""):
                raise FormatError(
                    f"gg doesn't know the tensor {quoted(tensor.name)}. {MERGE_WITH_PEFT}"
                )
            if not match["own"] and not tensor.type.is_float:
                raise FormatError(
                    f"tensor {quoted(tensor.name)} is {quoted(tensor.type.name)}, no float"
                )
            part = match["part"] or match["dora"] or match["own"]
            parts = self.modules.setdefault(match["module"], {})
            if parts.setdefault(part, tensor) is not tensor:
                raise FormatError(
                    f"it holds both {quoted(parts[part].name)} and {quoted(tensor.name)}"
                )
        if not self.modules:
            raise FormatError("it holds no tensors. Save the adapter again")

    def side_files(self) -> dict[str, Path | None]:
        """What stands in for the base's files of these lower-case names. None hides one.

        A fine-tune often adds tokens or changes the chat template, and saves them with its adapter.
        """
        generation = ("generation_config.json",)
        own = {
            name: self.folder / spelling
            for name in (*_VOCABULARY, *_SETTINGS, *_TEMPLATES, *generation)
            if (spelling := folders.named(self._names, name))
        }
        hidden = [
            name for group in (_VOCABULARY, _TEMPLATES) if own.keys() & group for name in group
        ]
        if _SETTINGS[0] in own:
            hidden += (*_SETTINGS, *_TEMPLATES)
        return dict.fromkeys(hidden) | own
