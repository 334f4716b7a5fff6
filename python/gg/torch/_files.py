"""What `load` finds at a path: a model's configuration, and its tensors, still on disk."""

import errno
import functools
import mmap
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers

from gg import cpu
from gg._quantized import Quantized
from gg.checkpoint._common.messages import StrPath, bad_file, blame, quoted
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.loading import describe
from gg.checkpoint._models.model import refuse_rotated_weights
from gg.checkpoint._models.origins import Fetch, Origin, splits_blocks
from gg.checkpoint._read.files import TensorFile, TensorReader
from gg.checkpoint._read.mapping import Checkpoint, as_tensor, load_weights
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.rearranged import transposed
from gg.checkpoint._sources.repacked import is_repacked, repacked_tensors
from gg.checkpoint._sources.source import Reader, Source, stored_tensors
from gg.torch._arrays import Array
from gg.torch._formats import Values

_PIECE_VALUES = 2**20


class Stored(NamedTuple):
    shape: tuple[int, ...]
    is_float: bool
    read: Callable[[], Any]
    """It gives the values, or for experts perhaps a tuple, as `Matrix` takes them."""
    transposed: bool = False
    """Whether the model has its last two axes the other way round."""
    format: str = ""
    columns: Array | None = None
    multiplier: Array | tuple[Array | None, ...] | None = None


class ModelFiles(NamedTuple):
    config: Any
    generation: Any
    """None to derive it from `config`."""
    tensors: dict[str, Stored]
    usual_format: str | None
    in_blocks: tuple[str, ...] = ()
    """The tensors that are quantised already, and so not rounded to `usual_format`."""
    options: Mapping[str, Any] = {}
    """For the model's constructor."""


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


def _read(file: TensorFile, entry: TensorEntry) -> Values:
    """Into memory that goes back to the system with the result, as that of malloc might not."""
    data = memoryview(mmap.mmap(-1, max(entry.nbytes, 1)))[: entry.nbytes]
    with TensorReader(file) as reader:
        reader.fill(data, entry.offset)
    return as_tensor(data, entry.type, entry.shape, file.header.byte_order)


def _stored_tensors(weights: Weights, checkpoint: Checkpoint) -> dict[str, Stored]:
    tensors = {}
    for file in weights.files:
        # Without its vocabulary, which would otherwise stay in memory until all is read.
        file = file._replace(header=file.header._replace(metadata={}))
        for entry in file.header.tensors:
            values = checkpoint[entry.name]  # which refuses a type that gg can't read
            is_float = not isinstance(values, np.ndarray) or "float" in values.dtype.name
            read = functools.partial(_read, file, entry)
            tensors[entry.name] = Stored(entry.shape, is_float, read, format=entry.type.name)
    return tensors


def _from_gguf(weights: Weights) -> ModelFiles:
    with Checkpoint(weights) as checkpoint:
        return model_files(checkpoint.metadata, _stored_tensors(weights, checkpoint), weights.path)


def model_files(
    metadata: Mapping[str, Any], stored: Mapping[str, Stored], path: StrPath
) -> ModelFiles:
    """A GGUF's metadata and tensors in transformers' terms."""

    def fetch(name: str) -> Any:
        return stored[name].read()

    model = describe(metadata, stored, fetch, path)
    tensors = {
        name: _restored(origin, [stored[piece.name].format for piece in origin.pieces], fetch)
        for name, origin in model.tensors.items()
    }
    for name, shape in model.zeros.items():
        tensors[name] = Stored(shape, True, functools.partial(np.zeros, shape, np.float32))
    config = transformers.AutoConfig.for_model(**model.config)
    generation = (
        transformers.GenerationConfig(**model.generation) if model.task == "generates" else None
    )
    options = {"add_pooling_layer": False} if model.task == "embeds" else {}
    return ModelFiles(config, generation, tensors, None, options=options)


def _restored(origin: Origin, formats: list[str], fetch: Fetch) -> Stored:
    """What would take decoding to undo is left to `Matrix`, which does it to each product."""
    pieces, shape = origin.pieces, origin.shape
    if not origin.transposed and shape != origin.own_shape:
        return Stored(
            origin.own_shape,
            True,
            lambda: cpu.cast(origin.read(fetch), "float32").reshape(origin.own_shape),
        )
    stored = Stored(shape, True, lambda: origin.read(fetch), origin.transposed)
    scales = tuple(
        cpu.cast(fetch(each.scale), "float32") if each.scale else None for each in pieces
    )
    if len(pieces) == 1:
        (piece,) = pieces
        columns = piece.columns if splits_blocks(piece.columns, formats[0]) else None
        rest = piece._replace(scale=None, columns=piece.columns if columns is None else None)
        read = functools.partial(origin._replace(pieces=(rest,)).read, fetch)
        return stored._replace(read=read, columns=columns, multiplier=scales[0])
    is_scaled = any(piece.scale for piece in pieces)
    if len(shape) == 3 and origin.is_side_by_side and (is_scaled or len(set(formats)) > 1):
        return stored._replace(
            read=lambda: tuple(piece.read(fetch) for piece in pieces),
            multiplier=scales if is_scaled else None,
        )
    return stored


def _read_repacked(source: Source) -> Values:
    *leading, length = source.shape
    blocks = np.empty((*leading, source.type.bytes_of(length)), np.uint8)
    with Reader() as reader:
        for span in source.spans(_PIECE_VALUES):
            data, start = source.read(reader, span), source.type.bytes_of(source.start_of(span))
            blocks.reshape(-1)[start : start + data.size] = data
    return Quantized(blocks, source.type.name)


def _repack(weights: Weights, tensors: dict[str, Stored]) -> tuple[str, ...]:
    """Replaces gpt-oss's codes and scales by blocks, and returns their names."""
    with blame(weights.path):
        sources = repacked_tensors(stored_tensors(weights))
    for name in tensors.keys() - sources.keys():
        del tensors[name]
    names = tuple(name for name in sources if name not in tensors)
    for name in names:
        source = transposed(sources[name])
        tensors[name] = Stored(source.shape, True, functools.partial(_read_repacked, source), True)
    return names


def _from_folder(path: Path, weights: Weights) -> ModelFiles:
    folder = ModelFolder(path, [])
    refuse_rotated_weights(folder)
    if folder.config.get("quantization_config") and not is_repacked(folder.config):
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
        tensors = _stored_tensors(weights, checkpoint)
    if not is_repacked(folder.config):
        return ModelFiles(config, generation, tensors, "Q8_0")
    del config.quantization_config
    return ModelFiles(config, generation, tensors, "Q8_0", _repack(weights, tensors))
