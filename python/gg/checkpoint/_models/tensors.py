"""A checkpoint's tensors under their GGUF names, each checked against the configuration."""

import re
from collections.abc import Mapping

from gg.checkpoint._common.messages import FormatError, quoted, some_of
from gg.checkpoint._models.config import Config
from gg.checkpoint._models.families.schema import Family, Place
from gg.checkpoint._sources.rearranged import Picked, Recoded, Stacked, transposed
from gg.checkpoint._sources.repacked import MXFP4
from gg.checkpoint._sources.source import Source, are_equal


def arrange(
    tensors: Mapping[str, Source], config: Config, needs_output: bool, warnings: list[str]
) -> dict[str, Source]:
    family, settings = config.family, config.settings
    found = _with_own_names(tensors, family)
    is_tied = settings.flag("tie_word_embeddings")
    if is_tied and family.output:
        _untie(found, family.embedding.name, family.output.name, warnings)
    count = family.aliases.get("num_hidden_layers", "num_hidden_layers")
    layers = f"{family.explained(count)} is {settings.count(count)}"
    arranged, surplus = dict[str, Source](), dict(found)
    for place in config.places():
        wanted, is_output = _stored_names(place, found), place.part is family.output
        if missing := [name for name in wanted if name not in found]:
            is_optional = place.is_bias and not family.needs_biases
            if is_optional or (is_output and (is_tied or not needs_output)):
                continue
            reason = (
                "tie_word_embeddings is not true" if is_output else _why(place.name, family, layers)
            )
            raise FormatError(
                f"the model needs the tensor {quoted(missing[0])}, which its weights lack "
                f"({reason})"
            )
        arranged[place.gguf] = _written(place, [found[name] for name in wanted], wanted)
        for name in wanted:
            surplus.pop(name, None)

    for pattern, reason in family.unused.items():
        if unused := [name for name in surplus if re.search(pattern, name)]:
            names = [surplus.pop(name).name for name in unused]
            warnings.append(f"left out, since {reason}: {some_of(names)}")
    if misfits := [tensor.name for tensor in surplus.values()]:
        raise FormatError(
            f"llama.cpp's {family.architecture} has no place for {some_of(misfits)} "
            f"({_why(next(iter(surplus)), family, layers)}), "
            "so it would compute another model"
        )
    return arranged


def _why(name: str, family: Family, layers: str) -> str:
    return ", and ".join(filter(None, (family.condition_of(name), layers)))


def _stored_names(place: Place, found: Mapping[str, Source]) -> list[str]:
    if place.part.each is None or place.name in found:
        return [place.name]
    return [place.part.each.format(number) for number in range(place.shape[0])]


def _written(place: Place, sources: list[Source], names: list[str]) -> Source:
    switch, layout = place.part.switch, place.part.layout
    if switch and not place.settings.flag(switch):
        raise FormatError(
            f"transformers leaves out the tensor {quoted(sources[0].name)}, since {switch} "
            "is not true. Set that in config.json, or remove the tensor"
        )
    is_whole = names == [place.name]
    for tensor in sources:
        if not (tensor.type.is_float or (tensor.type == MXFP4 and place.transposed)):
            raise FormatError(
                f"tensor {quoted(tensor.name)} is {quoted(tensor.type.name)}, no float"
            )
        place.check_shape(
            tensor.name, tensor.shape, place.own_shape if is_whole else place.shape[1:]
        )
    if not is_whole:
        return Stacked(sources)
    tensor = transposed(sources[0]) if place.transposed else sources[0]
    if layout.rows or layout.columns or layout.is_filter:
        tensor = Picked(tensor, place.shape, place.rows, place.columns)
    return Recoded(tensor, layout.recoding.to_gguf) if layout.recoding else tensor


def _with_own_names(tensors: Mapping[str, Source], family: Family) -> dict[str, Source]:
    """A bare model's tensors lack the prefix that they have under a head."""
    found: dict[str, Source] = {}
    for name, tensor in tensors.items():
        if (other := found.setdefault(family.own_name(name), tensor)) is not tensor:
            raise FormatError(f"{quoted(other.name)} and {quoted(name)} stand for the same tensor")
    if any(name.startswith(family.trunk) for name in found):
        return found
    output = family.output and family.output.name
    return {name if name == output else family.trunk + name: t for name, t in found.items()}


def _untie(tensors: dict[str, Source], embedding: str, output: str, warnings: list[str]) -> None:
    """Leave a tied model with its embedding alone, whichever of the two it stores."""
    if output not in tensors:
        return
    if embedding not in tensors:
        tensors[embedding] = tensors.pop(output)
    elif are_equal(tensors[embedding], tensors[output]):
        del tensors[output]
        warnings.append(f"{output} is left out, since it is tied to the embedding")
    else:
        warnings.append(f"{output} is kept: it is said to be tied, but it differs")
