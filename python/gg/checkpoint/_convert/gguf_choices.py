"""The type of each tensor of a GGUF result, and the general.file_type that is true of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Any

from gg.checkpoint._common.messages import counted, some_of
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._models import mixes
from gg.checkpoint._models.recipes import FLOATS, MIXES, Recipe
from gg.checkpoint._sources.schemes import is_encoded
from gg.checkpoint._sources.source import Source


class Origin(Enum):
    GGUF = auto()
    FOLDER = auto()
    FILE = auto()


class TypeChoice:
    """Sorts the tensors into the matrices, whose type is open to choice, and the rest."""

    def __init__(
        self, tensors: Mapping[str, Source], metadata: Mapping[str, Any], origin: Origin
    ) -> None:
        self._tensors, self._metadata, self._origin = tensors, metadata, origin
        floats = {name: t.shape for name, t in tensors.items() if t.type.is_float or is_encoded(t)}
        matrices = {name: shape for name, shape in floats.items() if len(shape) >= 2}
        self._spared: list[str] = []
        if origin != Origin.FILE and "general.architecture" in metadata:
            architecture = str(metadata["general.architecture"])
            matrices = {name: shape for name, shape in matrices.items() if mixes.is_matrix(shape)}
            self._spared = [name for name in matrices if mixes.is_spared(name, architecture)]
            for name in self._spared:
                del matrices[name]
        self._matrices = matrices
        self._others = [name for name in floats if name not in matrices]

    def copied(self) -> dict[str, str]:
        """The types that the tensors have, as far as llama.cpp can run them."""
        types = {name: tensor.type.name for name, tensor in self._tensors.items()}
        if self._origin == Origin.FOLDER:  # llama.cpp aborts on a norm or a bias of 16 bits
            types |= dict.fromkeys(self._others, "F32")
            types |= {name: "F32" for name in self._matrices if types[name] == "F64"}
        return types

    def converted(
        self,
        recipe: Recipe,
        kept: Collection[str],
        asked_type: Callable[[str], str | None],
        warnings: list[str],
        *,
        is_guided: bool,
    ) -> dict[str, str]:
        """`asked_type` gives the type that the user chose for a tensor, if there is one."""
        types = self.copied()
        refused = []
        for name in (name for name in self._others if name not in kept):
            asked = asked_type(name)
            if asked == "F32" or self._origin == Origin.FILE:
                types[name] = "F32"
            if asked not in (None, types[name]):
                refused.append(name)

        substitutes: Counter[tuple[str, str]] = Counter()
        mixed = mixes.wanted_types(recipe, self._matrices, self._metadata, is_guided=is_guided)
        for name in (name for name in mixed if name not in kept):
            wanted = asked_type(name) or mixed[name]
            types[name] = mixes.type_that_fits(wanted, self._matrices[name][-1])
            substitutes[wanted, types[name]] += types[name] != wanted

        spared = self._spared if self._origin == Origin.GGUF else []
        for names, fate in (
            (spared, "left unchanged, as llama.cpp needs them"),
            (refused, "matched by --type, which gives vectors and steering matrices only F32"),
        ):
            if names:
                warnings.append(f"{counted(len(names), 'tensor')} {fate}: {some_of(names)}")
        warnings += (
            f"{counted(count, 'tensor')} stored as {actual}, since their rows are not whole "
            f"{wanted} blocks of {TYPES_BY_NAME[wanted].block_values}"
            for (wanted, actual), count in (+substitutes).items()
        )
        return types

    def file_types(self, types: Mapping[str, str], recipe: Recipe | None) -> list[int]:
        """Each general.file_type that is true of `types`. The recipe's own comes first."""
        # Where rows don't fit, mixes of several formats may give the same file.
        related = [each for each in (*FLOATS, *MIXES) if not recipe or each.base == recipe.base]
        related.sort(key=lambda each: each != recipe)
        true = (each.file_type for each in related if self._describes(each, types))
        return [number for number in true if number is not None]

    def _describes(self, recipe: Recipe, types: Mapping[str, str]) -> bool:
        if not recipe.is_mix:  # "mostly" of that type
            values = Counter({recipe.base: 0})
            for name in self._matrices:
                values[types[name]] += self._tensors[name].size
            return values[recipe.base] == max(values.values())
        for is_guided in (False, True):
            mixed = mixes.wanted_types(recipe, self._matrices, self._metadata, is_guided=is_guided)
            if all(
                types[name] == mixes.type_that_fits(mixed[name], shape[-1])
                for name, shape in self._matrices.items()
            ):
                return True
        return False
