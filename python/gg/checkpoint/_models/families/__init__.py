"""The families of models that gg writes for llama.cpp and loads from GGUF, a file for each."""

from gg.checkpoint._models.families.llama import LLAMA
from gg.checkpoint._models.families.qwen2 import QWEN2
from gg.checkpoint._models.families.qwen3 import QWEN3

FAMILIES = (LLAMA, QWEN2, QWEN3)
