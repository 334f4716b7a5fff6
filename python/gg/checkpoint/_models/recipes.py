"""The choices of `dtype`."""

import re
from typing import NamedTuple

from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME


class Recipe(NamedTuple):
    """A choice of `dtype`: one type for all matrices, or a mix."""

    name: str
    base: str
    file_type: int  # general.file_type, or that of the nearest name

    @property
    def is_mix(self) -> bool:
        return self.name != self.base

    @property
    def is_quantized(self) -> bool:
        return TYPES_BY_NAME[self.base].dtype is None


_FILE_TYPES = {
    **{"F32": 0, "F16": 1, "BF16": 32},
    **{"Q4_0": 2, "Q4_1": 3, "Q5_0": 8, "Q5_1": 9, "Q8_0": 7},
    **{"Q2_K": 10, "Q3_K": 11, "Q4_K": 14, "Q5_K": 16, "Q6_K": 18},
    **{"IQ4_NL": 25, "IQ4_XS": 30, "MXFP4": 38},
    **{"Q4_K_S": 14, "Q4_K_M": 15, "Q5_K_S": 16, "Q5_K_M": 17},
}
RECIPES = {name: Recipe(name, re.sub("_[SM]$", "", name), n) for name, n in _FILE_TYPES.items()}
