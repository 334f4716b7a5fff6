"""What `load` finds at a path: a model's configuration, and its tensors, still on disk."""

import errno
import functools
import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

from gg.checkpoint._common.messages import StrPath, bad_file, quoted
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.loading import describe
from gg.checkpoint._models.model import refuse_rotated_weights
from gg.checkpoint._read.files import TensorFile, TensorReader
from gg.checkpoint._read.mapping import Checkpoint, as_tensor, load_weights
from gg.checkpoint._read.shards import Weights
from gg.torch._formats import Values


class Stored(NamedTuple):
    shape: tuple[int, ...]
    is_float: bool
    read: Callable[..., Values]
    """It takes the rows to pick, if not all of them in order."""


class ModelFiles(NamedTuple):
    config: Any
    generation: Any
    """None to derive it from `config`."""
    tensors: dict[str, Stored]
    zeros: list[str]
    """Tensors that the model has, and that the file leaves out because they are zero."""
    usual_format: str | None


def open_model(path: StrPath) -> ModelFiles:
    local = _on_this_machine(path)
    weights = load_weights(local)
    if weights.files[0].header.format == "gguf":
        return _from_gguf(weights)
    return _from_folder(local if local.is_dir() else local.parent, weights)


def _on_this_machine(path: StrPath) -> Path:
    local = Path(path).expanduser()
    if local.exists():
        return local
    is_a_name = isinstance(path, str) and path[:1].isalnum() and path.count("/") <= 1
    if not is_a_name or local.suffix.lower() in (".gguf", ".safetensors"):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(str(path), allow_patterns=["*.json", "model*.safetensors"]))


def _read(file: TensorFile, entry: TensorEntry, rows: Any = None) -> Values:
    """Into memory that goes back to the system with the result, as that of malloc might not."""
    data = memoryview(mmap.mmap(-1, max(entry.nbytes, 1)))[: entry.nbytes]
    with TensorReader(file) as reader:
        reader.fill(data, entry.offset)
    values = as_tensor(data, entry.type, entry.shape, file.header.byte_order)
    return values if rows is None else values[rows]


def _stored_tensors(weights: Weights, checkpoint: Checkpoint) -> dict[str, Stored]:
    tensors = {}
    for file in weights.files:
        # Without its vocabulary, which would otherwise stay in memory until all is read.
        file = file._replace(header=file.header._replace(metadata={}))
        for entry in file.header.tensors:
            values = checkpoint[entry.name]  # which refuses a type that gg can't read
            is_float = not isinstance(values, np.ndarray) or "float" in values.dtype.name
            read = functools.partial(_read, file, entry)
            tensors[entry.name] = Stored(entry.shape, is_float, read)
    return tensors


def _from_gguf(weights: Weights) -> ModelFiles:
    with Checkpoint(weights) as checkpoint:
        model, stored = describe(checkpoint, weights.path), _stored_tensors(weights, checkpoint)
    tensors = {
        name: stored[source]._replace(read=functools.partial(stored[source].read, rows))
        for name, (source, rows) in model.tensors.items()
    }
    config = transformers.AutoConfig.for_model(**model.config)
    generation = transformers.GenerationConfig(**model.generation)
    return ModelFiles(config, generation, tensors, model.zeros, None)


def _from_folder(path: Path, weights: Weights) -> ModelFiles:
    folder = ModelFolder(path, [])
    refuse_rotated_weights(folder)
    if folder.config.get("quantization_config"):
        raise bad_file(
            folder.config_path,
            "the model is quantised by another library. Decode it first: gg convert --dequantize",
        )
    if adapter := folder.find("adapter_config.json"):
        raise bad_file(
            adapter, "the folder holds an adapter. Merge it first: gg convert --adapter FOLDER"
        )
    kind = folder.config.get("model_type")
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        raise bad_file(
            folder.config_path,
            f"transformers {transformers.__version__} has no model_type {quoted(str(kind))}, and "
            "gg never runs a model's own code. Load it yourself, and call gg.torch.accelerate",
        )
    config = transformers.AutoConfig.from_pretrained(folder.config_path, trust_remote_code=False)
    generation = None
    if generation_path := folder.find("generation_config.json"):
        settings = dict(folder.settings(generation_path).values)
        generation = transformers.GenerationConfig.from_dict(settings)
    with Checkpoint(weights) as checkpoint:
        return ModelFiles(config, generation, _stored_tensors(weights, checkpoint), [], "Q8_0")
