"""The families of models that gg writes for llama.cpp and loads from GGUF, a file for each."""

from gg.checkpoint._models.families.bert import BERT
from gg.checkpoint._models.families.gemma3 import GEMMA3
from gg.checkpoint._models.families.gemma4 import GEMMA4, GEMMA4_UNIFIED
from gg.checkpoint._models.families.gpt2 import GPT2
from gg.checkpoint._models.families.gpt_oss import GPT_OSS
from gg.checkpoint._models.families.llama import LLAMA
from gg.checkpoint._models.families.mistral import MISTRAL
from gg.checkpoint._models.families.mixtral import MIXTRAL
from gg.checkpoint._models.families.phi3 import PHI3
from gg.checkpoint._models.families.qwen2 import QWEN2
from gg.checkpoint._models.families.qwen3 import QWEN3
from gg.checkpoint._models.families.qwen3_5 import QWEN3_5
from gg.checkpoint._models.families.qwen3_5_moe import QWEN3_5_MOE
from gg.checkpoint._models.families.qwen3_moe import QWEN3_MOE
from gg.checkpoint._models.families.smollm3 import SMOLLM3
from gg.checkpoint._models.families.xlm_roberta import XLM_ROBERTA

# A GGUF is of the last family of its architecture that claims it.
FAMILIES = (
    *(LLAMA, MISTRAL, MIXTRAL, SMOLLM3, PHI3),
    *(QWEN2, QWEN3, QWEN3_MOE, QWEN3_5, QWEN3_5_MOE),
    *(GEMMA3, GEMMA4, GEMMA4_UNIFIED, GPT_OSS, GPT2, BERT, XLM_ROBERTA),
)
