"""The choices of `dtype`: a float type, one of llama-quantize's mixes, or one block format."""

from typing import NamedTuple

from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME


class Recipe(NamedTuple):
    name: str
    base: str  # the type of most matrices
    file_type: int | None = None  # the general.file_type that names it

    @property
    def is_quantized(self) -> bool:
        return TYPES_BY_NAME[self.base].dtype is None

    @property
    def is_mix(self) -> bool:
        return self.is_quantized and self.file_type is not None

    def pure(self) -> "Recipe":
        return Recipe(self.base, self.base) if self.is_mix else self


FLOATS = (Recipe("F32", "F32", 0), Recipe("F16", "F16", 1), Recipe("BF16", "BF16", 32))
MIXES = (
    Recipe("Q2_K_S", "Q2_K", 21),
    Recipe("Q2_K", "Q2_K", 10),
    Recipe("Q3_K_S", "Q3_K", 11),
    Recipe("Q3_K_M", "Q3_K", 12),
    Recipe("Q3_K_L", "Q3_K", 13),
    Recipe("Q4_K_S", "Q4_K", 14),
    Recipe("Q4_K_M", "Q4_K", 15),
    Recipe("Q5_K_S", "Q5_K", 16),
    Recipe("Q5_K_M", "Q5_K", 17),
    Recipe("Q6_K", "Q6_K", 18),
    Recipe("Q4_0", "Q4_0", 2),
    Recipe("Q4_1", "Q4_1", 3),
    Recipe("Q5_0", "Q5_0", 8),
    Recipe("Q5_1", "Q5_1", 9),
    Recipe("Q8_0", "Q8_0", 7),
    Recipe("IQ4_NL", "IQ4_NL", 25),
    Recipe("IQ4_XS", "IQ4_XS", 30),
    Recipe("MXFP4_MOE", "MXFP4", 38),
)

RECIPES = {recipe.name: recipe for recipe in (*FLOATS, *MIXES)}
RECIPES |= {name: RECIPES[f"{name}_M"] for name in ("Q3_K", "Q4_K", "Q5_K")}
RECIPES["MXFP4"] = RECIPES["MXFP4_MOE"].pure()  # llama-quantize has no mix of this name
