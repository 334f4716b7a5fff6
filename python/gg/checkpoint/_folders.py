"""Which files of a model folder are weights, and which of those are the model."""

import os
from pathlib import Path

from gg.checkpoint._messages import bad_file, quoted, some_of
from gg.checkpoint._shards import NUMBERED_NAME

_INDEX_SUFFIX = ".safetensors.index.json"
# What transformers, diffusers and PEFT load, in their order of preference.
_STANDARD_NAMES = [
    stem + suffix
    for stem in ("model", "diffusion_pytorch_model", "adapter_model")
    for suffix in (".safetensors", _INDEX_SUFFIX)
]
_PYTORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
_WEIGHT_SUFFIXES = {
    *_PYTORCH_SUFFIXES,
    *(".safetensors", ".gguf", ".ggml", ".onnx", ".onnx_data", ".ort", ".h5", ".keras", ".pb"),
    *(".tflite", ".msgpack", ".ot", ".npz", ".mlmodel", ".pdparams", ".nemo", ".engine"),
}
# What may follow such a suffix: model.onnx.data, model.bin.index.json, model.safetensors.part.
_WEIGHT_COMPANIONS = {".data", ".index", ".meta", ".part", ".incomplete", ".bak", ".tmp"}


def is_weight_file(name: str) -> bool:
    """Whether a file holds or indexes weights, in any framework's format."""
    suffixes = Path(name.lower()).suffixes
    return any(
        suffix in _WEIGHT_SUFFIXES
        and (following is None or following.partition("-")[0] in _WEIGHT_COMPANIONS)
        for suffix, following in zip(suffixes, [*suffixes[1:], None], strict=False)
    )


def safetensors_candidates(names: list[str]) -> list[str]:
    """Those of a folder's files that could be its safetensors checkpoint."""
    for name in _STANDARD_NAMES:
        if name in names:
            return [name]
    return _visible(names, _INDEX_SUFFIX) or [
        name for name in _visible(names, ".safetensors") if not _is_one_of_several(name)
    ]


def find_weights(folder: Path) -> Path:
    """The file that stands for a folder's checkpoint."""
    names = sorted(os.listdir(folder))
    candidates = safetensors_candidates(names) or _gguf_candidates(names)
    if len(candidates) == 1:
        return folder / candidates[0]
    if candidates:
        raise bad_file(folder, f"it holds several checkpoints: {some_of(candidates)}. Name one")
    raise bad_file(folder, _why_no_checkpoint(names))


def _visible(names: list[str], suffixes: str | tuple[str, ...]) -> list[str]:
    # macOS leaves a "._model.safetensors" beside each file that it copies.
    return [name for name in names if name.lower().endswith(suffixes) and name[0] != "."]


def _is_one_of_several(name: str) -> bool:
    match = NUMBERED_NAME.fullmatch(name)
    return match is not None and int(match["count"]) > 1


def _gguf_candidates(names: list[str]) -> list[str]:
    first_parts: dict[str, str] = {}
    for name in _visible(names, ".gguf"):
        first_parts.setdefault(NUMBERED_NAME.sub(r"\g<stem>-of-\g<count>", name), name)
    return list(first_parts.values())


def _why_no_checkpoint(names: list[str]) -> str:
    if shards := _visible(names, ".safetensors"):
        return f"it holds the shard {quoted(shards[0])}, but model{_INDEX_SUFFIX} is missing"
    if "snapshots" in names and "blobs" in names:
        return "it is a Hugging Face cache entry. Name one of the folders in its 'snapshots'"
    cause = "it holds no safetensors or GGUF file"
    if pickles := _visible(names, _PYTORCH_SUFFIXES):
        cause += f", only the PyTorch checkpoint {quoted(pickles[0])}. Save that as safetensors"
    return cause
