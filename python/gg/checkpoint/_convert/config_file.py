"""config.json, as far as a conversion touches it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gg.checkpoint._common.messages import blame
from gg.checkpoint._read.files import read_json_file
from gg.checkpoint._read.folders import CONFIG, named
from gg.checkpoint._sources.scaled_weights import CONFIG_KEYS, refuse_quantized_config
from gg.checkpoint._sources.schemes import Block, Scheme, read_scheme

MODELOPT_CONFIG = "hf_quant_config.json"
# transformers 4 reads the first, and 5 the second.
_DTYPE_KEYS = ("torch_dtype", "dtype")
_FLOAT_NAMES = ("float64", "float32", "float16", "bfloat16")
_TRANSFORMERS_KEYS = {"model_type", "transformers_version", "architectures", "torch_dtype"}
_DIFFUSERS_KEYS = {"_class_name", "_diffusers_version"}


def read_config(path: Path) -> dict[str, Any]:
    # transformers takes the last of two equal keys, and published files have them.
    return read_json_file(path, "the configuration", unique_keys=False)


def take_scheme(path: Path, config: dict[str, Any], *, dequantize: bool) -> Scheme:
    """How the model is quantised, which is removed from `config`. It takes `dequantize`."""
    method, blocks = None, list[Block]()
    for part in _parts(config):
        if not dequantize:
            refuse_quantized_config(path, part)
            continue
        with blame(path):
            scheme = read_scheme(part)
        method, blocks = method or scheme.method, [*blocks, *scheme.blocks]
        for key in CONFIG_KEYS:
            part.pop(key, None)
    # Older versions of ModelOpt leave config.json as it was.
    if dequantize and not method and (own := _beside(path, MODELOPT_CONFIG)):
        with blame(own):
            return read_scheme(read_config(own))
    return Scheme(method, tuple(blocks))


def _beside(path: Path, name: str) -> Path | None:
    spelling = named(os.listdir(path.parent), name)
    return path.with_name(spelling) if spelling else None


def scheme_beside(weights: Path) -> Scheme:
    """That of the configuration beside a lone file, which needn't be this file's."""
    path, config = weights.with_name(CONFIG), {}
    with suppress(ValueError, OSError):
        path = _beside(weights, CONFIG) or path
        config = read_config(path)
    try:
        return take_scheme(path, config, dequantize=True)._replace(is_certain=False)
    except ValueError as error:
        return Scheme(
            refusal=f"{error}. If that isn't this file's, move the file to another folder"
        )
    except OSError:
        return Scheme()


def retyped_config(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The configuration, saying that the model and its parts are of `dtype`."""
    for part in _parts(config):
        part.update({key: dtype for key in _DTYPE_KEYS if part.get(key) in _FLOAT_NAMES})
    # Other libraries hand their keys to a constructor, which fails on one that it doesn't take.
    if config.keys() & _DIFFUSERS_KEYS or not config.keys() & _TRANSFORMERS_KEYS:
        return config
    present = [key for key in _DTYPE_KEYS if key in config]
    return config | dict.fromkeys(present or _DTYPE_KEYS, dtype)


def _parts(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A configuration and those of its sub-models, such as text_config and vision_config."""
    yield config
    for key, value in config.items():
        is_model = isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)
        if is_model and key != "transformers.js_config":  # its dtype picks an ONNX file
            yield from _parts(value)
