"""Model files: map, write, convert and evaluate safetensors and GGUF checkpoints."""

from gg.checkpoint._convert.conversion import convert
from gg.checkpoint._evaluate import evaluate
from gg.checkpoint._read.mapping import open
from gg.checkpoint._write.save import save

__all__ = ["convert", "evaluate", "open", "save"]
