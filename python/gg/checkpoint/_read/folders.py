"""Which files of a model folder are weights, and which of those are the model.

Names are compared in any letter case, as the file systems of Windows and macOS compare them.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gg.checkpoint._common.messages import bad_file, blame, quoted, some_of
from gg.checkpoint._read.files import read_json_file
from gg.checkpoint._read.shards import NUMBERED_NAME, path_within

CONFIG = "config.json"
INDEX_SUFFIX = ".safetensors.index.json"
# What transformers, diffusers and PEFT call their weights.
TRANSFORMERS, DIFFUSERS, PEFT = "model", "diffusion_pytorch_model", "adapter_model"

# A variant's index is NAME.safetensors.index.fp16.json, and was NAME.safetensors.fp16.index.json.
_INDEX_NAME = re.compile(r"\.(safetensors|bin)(\.[^.]+)?\.index(\.[^.]+)?\.json$")
_SHARD_NUMBER = re.compile(r"-\d+-of-(\d+)(\.[^.]+)?\.safetensors$")
_PYTORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
WEIGHT_SUFFIXES = {
    *_PYTORCH_SUFFIXES,
    *(".safetensors", ".gguf", ".ggml", ".onnx", ".onnx_data", ".ort", ".h5", ".keras", ".pb"),
    *(".tflite", ".msgpack", ".ot", ".npz", ".mlmodel", ".pdparams", ".nemo", ".engine"),
}
# What may follow such a suffix: model.onnx.data, model.bin.index.json, model.safetensors.part.
_WEIGHT_COMPANIONS = {".data", ".index", ".meta", ".part", ".incomplete", ".bak", ".tmp"}


def named(names: list[str], wanted: str) -> str | None:
    """The folder's spelling of a lower-case name."""
    if wanted in names:
        return wanted
    return next((name for name in names if name.lower() == wanted), None)


def visible(names: Iterable[str], suffixes: str | tuple[str, ...]) -> list[str]:
    # macOS leaves a "._model.safetensors" beside each file that it copies.
    return [name for name in names if name.lower().endswith(suffixes) and name[0] != "."]


def is_weight_file(name: str) -> bool:
    """Whether a file holds or indexes weights, in any framework's format."""
    suffixes = Path(name.lower()).suffixes
    return _INDEX_NAME.search(name.lower()) is not None or any(
        suffix in WEIGHT_SUFFIXES
        and (following is None or following.partition("-")[0] in _WEIGHT_COMPANIONS)
        for suffix, following in zip(suffixes, [*suffixes[1:], None], strict=False)
    )


def indexes(names: list[str]) -> list[str]:
    """The indexes of safetensors shards."""
    matches = ((name, _INDEX_NAME.search(name.lower())) for name in visible(names, ".json"))
    return [name for name, match in matches if match and match[1] == "safetensors"]


def shards(names: list[str]) -> list[str]:
    """The safetensors files whose names say that they are one of several."""
    matches = ((name, _SHARD_NUMBER.search(name.lower())) for name in visible(names, ""))
    return [name for name, match in matches if match and int(match[1]) > 1]


def checkpoint_name(name: str) -> str:
    """What a checkpoint's file, its shards and its index have in common, such as "model.fp16"."""
    return re.sub(r"-\d+-of-\d+|\.(safetensors|index|json)\b", "", name.lower())


def whole_files(names: list[str]) -> list[str]:
    return sorted(set(visible(names, ".safetensors")) - set(shards(names)))


def standard_names(names: list[str], stem: str) -> list[str]:
    """A library's file and its index, if the folder has them."""
    found = (named(names, stem + suffix) for suffix in (".safetensors", INDEX_SUFFIX))
    return [name for name in found if name]


def safetensors_candidates(names: list[str]) -> list[str]:
    """Those of a folder's files that could be its safetensors checkpoint."""
    for stem in (TRANSFORMERS, DIFFUSERS, PEFT):
        if standard := standard_names(names, stem):
            return standard[:1]
    return visible(names, INDEX_SUFFIX) or indexes(names) or whole_files(names)


def configured_weights(folder: Path, names: list[str]) -> Path | None:
    """The file that config.json tells transformers to load in place of model.safetensors."""
    if not (config := named(names, CONFIG)):
        return None
    path = folder / config
    try:
        fields = read_json_file(path, "the configuration", unique_keys=False)
    except (ValueError, FileNotFoundError, PermissionError):
        return None  # `open` can do without it, and `convert` complains when it gets there
    name = fields.get("transformers_weights")
    if not isinstance(name, str):
        return None
    with blame(path):
        weights = path_within(folder, name, "transformers_weights", "configuration")
    if not os.path.isfile(weights):
        cause = f"its transformers_weights, {quoted(name)}, is missing. Download or copy it too"
        raise bad_file(path, cause)
    return weights


def find_weights(folder: Path) -> Path:
    """The file that stands for a folder's checkpoint."""
    names = sorted(os.listdir(folder))
    if configured := configured_weights(folder, names):
        return configured
    candidates = safetensors_candidates(names) or _gguf_candidates(names)
    if len(candidates) == 1:
        return folder / candidates[0]
    if candidates:
        raise bad_file(folder, f"it holds several checkpoints: {some_of(candidates)}. Name one")
    if orphans := shards(names):
        raise index_is_missing(folder, orphans[0])
    raise bad_file(folder, _why_no_checkpoint(names))


def index_is_missing(folder: Path, shard: str) -> ValueError:
    stem, _, variant = re.sub(r"-+\d+-of-\d+", "", shard).rpartition(".")[0].partition(".")
    index = f"{stem}.safetensors.index{'.' if variant else ''}{variant}.json"
    cause = f"it holds the shard {quoted(shard)}, but {quoted(index)[1:-1]} is missing"
    return bad_file(folder, f"{cause}. Download or copy that index too")


def _gguf_candidates(names: list[str]) -> list[str]:
    first_parts: dict[str, str] = {}
    for name in visible(names, ".gguf"):
        first_parts.setdefault(NUMBERED_NAME.sub(r"\g<stem>-of-\g<count>", name), name)
    return list(first_parts.values())


def _why_no_checkpoint(names: list[str]) -> str:
    if "snapshots" in names and "blobs" in names:
        return "it is a Hugging Face cache entry. Name one of the folders in its 'snapshots'"
    cause = "it holds no safetensors or GGUF file"
    if pickles := visible(names, _PYTORCH_SUFFIXES):
        cause += f", only the PyTorch checkpoint {quoted(pickles[0])}. Save that as safetensors"
    return cause
