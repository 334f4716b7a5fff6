"""A Hugging Face folder's tensors as its GGUF would hold them, for `gg diff` to compare."""

from pathlib import Path

from gg.checkpoint._common.messages import blame
from gg.checkpoint._convert.config_file import take_scheme
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.model import Model
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.decoding import decoded_tensors
from gg.checkpoint._sources.lora.adapter import Adapter, has_adapter
from gg.checkpoint._sources.lora.merge import merge
from gg.checkpoint._sources.repacked import is_repacked, repacked_tensors
from gg.checkpoint._sources.source import Source, stored_tensors


def as_in_gguf(path: Path, weights: Weights, warnings: list[str]) -> dict[str, Source]:
    """Decoded, and with the folder's own adapter. A ValueError if gg can't convert the model."""
    adapter = Adapter(path) if has_adapter(path) else None
    folder = ModelFolder(path, [], adapter.side_files() if adapter else None)
    is_in_blocks = is_repacked(folder.config)
    scheme = take_scheme(folder.config_path, folder.config, dequantize=True)
    if is_in_blocks:
        with blame(weights.path):
            tensors = repacked_tensors(stored_tensors(weights))
    else:
        tensors = decoded_tensors(weights, scheme, warnings)
    if adapter:
        tensors = merge(adapter, tensors, folder.config, warnings)
    model = Model(folder)
    folder.warnings.clear()  # They concern the metadata.
    with blame(weights.path):
        tensors = model.arrange(tensors)
    warnings += (warning for warning in folder.warnings if "left out" in warning)
    return tensors
