"""Model files: map safetensors and GGUF checkpoints, and convert safetensors ones."""

from gg.checkpoint._convert import convert
from gg.checkpoint._mapping import open

__all__ = ["convert", "open"]
