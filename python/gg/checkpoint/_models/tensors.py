"""A checkpoint's tensors under their GGUF names, each checked against the configuration."""

from collections.abc import Mapping

from gg.checkpoint._common.messages import FormatError, quoted, some_of
from gg.checkpoint._models.config import Config
from gg.checkpoint._models.families.schema import Family, Part
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._sources.source import Source, are_equal

# Older checkpoints store the rope's frequencies, which follow from the configuration.
_DERIVED = "rotary_emb.inv_freq"


def arrange(
    tensors: Mapping[str, Source], config: Config, needs_output: bool, warnings: list[str]
) -> dict[str, Source]:
    family, settings = config.family, config.settings
    found = _with_full_names(tensors, family)
    is_tied = settings.flag("tie_word_embeddings")
    if is_tied:
        _untie(found, family, warnings)
    layers = f"num_hidden_layers is {settings.count('num_hidden_layers')}"
    arranged, surplus = dict[str, Source](), dict(found)
    for part in family.parts(settings):
        wanted = part.layout.sources(part.name, settings)
        if missing := [name for name in wanted if name not in found]:
            if part.is_bias or (part is family.output and (is_tied or not needs_output)):
                continue
            reason = "tie_word_embeddings is not true" if part is family.output else layers
            raise FormatError(
                f"the model needs the tensor {quoted(missing[0])}, which its weights lack "
                f"({reason})"
            )
        arranged[part.gguf] = _written(part, [found[name] for name in wanted], settings)
        for name in wanted:
            surplus.pop(name, None)

    names = [tensor.name for tensor in surplus.values()]
    if misfits := [name for name in names if not name.endswith(_DERIVED)]:
        raise FormatError(
            f"llama.cpp's {family.architecture} has no place for {some_of(misfits)} ({layers}), "
            "so it would compute another model"
        )
    if names:
        warnings.append(f"left out, since llama.cpp computes them: {some_of(names)}")
    return arranged


def _written(part: Part, sources: list[Source], settings: Settings) -> Source:
    if part.switch and not settings.flag(part.switch):
        raise FormatError(
            f"transformers leaves out the tensor {quoted(sources[0].name)}, since {part.switch} "
            "is not true. Set that in config.json, or remove the tensor"
        )
    if other := next((tensor for tensor in sources if not tensor.type.is_float), None):
        raise FormatError(f"tensor {quoted(other.name)} is {quoted(other.type.name)}, no float")
    tensor = part.layout.written(sources, settings)
    part.check_shape(tensor.name, tensor.shape, settings)
    return tensor


def _with_full_names(tensors: Mapping[str, Source], family: Family) -> dict[str, Source]:
    """A bare model's tensors lack the prefix that they have under a head."""
    if any(name.startswith(family.trunk) for name in tensors):
        return dict(tensors)
    return {
        name if name == family.output.name else family.trunk + name: tensor
        for name, tensor in tensors.items()
    }


def _untie(tensors: dict[str, Source], family: Family, warnings: list[str]) -> None:
    """Leave a tied model with its embedding alone, whichever of the two it stores."""
    embedding, output = family.embedding.name, family.output.name
    if output not in tensors:
        return
    if embedding not in tensors:
        tensors[embedding] = tensors.pop(output)
    elif are_equal(tensors[embedding], tensors[output]):
        del tensors[output]
        warnings.append(f"{output} is left out, since it is tied to the embedding")
    else:
        warnings.append(f"{output} is kept: it is said to be tied, but it differs")
