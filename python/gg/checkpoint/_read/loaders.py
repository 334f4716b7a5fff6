"""What transformers, diffusers, PEFT and sentence-transformers would load from a folder."""

import re
from pathlib import Path
from typing import NamedTuple

from gg.checkpoint._read import folders
from gg.checkpoint._read.files import read_json_value
from gg.checkpoint._read.folders import DIFFUSERS, PEFT, TRANSFORMERS, named

# Files that list a model's parts, each of which is a subfolder.
_PIPELINE_INDEXES = ("model_index.json", "modular_model_index.json")
_MODULE_INDEXES = ("modules.json", "router_config.json")
_MODEL_PICKLE = re.compile(r"(diffusion_)?pytorch_model\b.*\.bin\b")


class Needs(NamedTuple):
    """The weights without which a folder wouldn't load."""

    checkpoints: list[Path]  # safetensors files and indexes
    other_formats: list[str]  # needed too, since no safetensors file stands in for them
    has_model: bool  # a library finds its model among `checkpoints` by name


def needs(folder: Path, names: list[str], *, is_part: bool, given: Path | None = None) -> Needs:
    """`given` is an index that the user chose in place of the folder's own model."""
    model = [path for path in (given, folders.configured_weights(folder, names)) if path]
    is_chosen = bool(model)
    for stem in () if is_chosen else (TRANSFORMERS, DIFFUSERS):
        model += (folder / name for name in _library_files(names, stem))
    has_adapter = named(names, "adapter_config.json") is not None
    adapter = [folder / name for name in _library_files(names, PEFT) if has_adapter]
    checkpoints = model + adapter

    # A pipeline's own folder holds the same model again, as one file for other programs.
    is_pipeline = any(named(names, index) for index in _PIPELINE_INDEXES)
    if not is_pipeline and not is_chosen:
        candidates = folders.safetensors_candidates(names)
        if len(candidates) == 1 or (is_part and not model):
            checkpoints += (folder / name for name in candidates)

    weights = [name for name in names if folders.is_weight_file(name) and name[0] != "."]
    other_formats = []
    if not model and not is_pipeline and (is_part or named(names, folders.CONFIG)):
        other_formats = [name for name in weights if _MODEL_PICKLE.match(name.lower())]
        if not other_formats and not checkpoints:
            other_formats = weights
    if has_adapter and not adapter:
        other_formats += (name for name in weights if name.lower() == f"{PEFT}.bin")
    # Indexes first, as they claim the files that are their shards.
    checkpoints.sort(key=lambda path: path.suffix.lower() != ".json")
    return Needs(list(dict.fromkeys(checkpoints)), list(dict.fromkeys(other_formats)), bool(model))


def _library_files(names: list[str], stem: str) -> list[str]:
    """A library's plain weights, or else all their variants, such as model.fp16.safetensors."""
    if plain := folders.standard_names(names, stem):
        # Of a file and an index, transformers loads the file and diffusers the index.
        return plain if stem == DIFFUSERS else plain[:1]
    every = folders.indexes(names) + folders.whole_files(names)
    return [name for name in every if name.lower().startswith(f"{stem}.")]


def part_lists(names: list[str]) -> list[str]:
    """The folder's files that list parts."""
    found = (named(names, index) for index in (*_PIPELINE_INDEXES, *_MODULE_INDEXES))
    return [name for name in found if name]


def listed_parts(path: Path) -> set[str]:
    """The subfolders that one of `part_lists` names, in lower case."""
    listing = read_json_value(path, "the list of parts")
    if isinstance(listing, list):  # modules.json
        parts = [module.get("path") for module in listing if isinstance(module, dict)]
    elif isinstance(listing, dict):
        routed = listing.get("types")
        parts = [*listing, *(routed if isinstance(routed, dict) else ())]
    else:
        parts = []
    return {re.split(r"[/\\]", part)[0].lower() for part in parts if isinstance(part, str)}
