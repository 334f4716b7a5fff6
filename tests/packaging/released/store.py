"""Run by a release: `store.py FOLDER` stores there each kind of thing that its users could.

The name of each file starts with the kind. FOLDER/expected.pickle says what the release itself
finds in each, in Python's own types.
"""

import inspect
import pickle
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors.numpy

import gg
import gg.checkpoint
import gg.cpu

sys.path.append(str(Path(__file__).parents[2] / "checkpoint/support"))
from llama_folders import save_model

FIRST_FORMATS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
LATER_FORMATS = ["IQ4_NL", "IQ4_XS", "MXFP4"]
FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


def contents(tensor):
    if isinstance(tensor, gg.Quantized):
        values = gg.cpu.cast(tensor, "float32")
        return tensor.format, tensor.shape, tensor.data.tobytes(), values.tobytes()
    return tensor.dtype.name, tensor.shape, tensor.tobytes()


def typed(metadata):
    return {
        key: (type(value).__name__, getattr(value, "element_type", None), repr(value))
        for key, value in metadata.items()
    }


def model_contents(path):
    with gg.checkpoint.open(path) as model:
        return {name: contents(model[name]) for name in model}, typed(model.metadata)


def signatures():
    """Of each public function: its parameters' names, kinds and defaults."""
    found = {}
    for module in (gg, gg.base, gg.cpu, gg.checkpoint):
        for name in getattr(module, "__all__", dir(module)):
            if name[0] != "_" and inspect.isroutine(function := getattr(module, name)):
                try:
                    parameters = inspect.signature(function).parameters.values()
                except ValueError:  # pybind11 gives none
                    parameters = []
                found[f"{module.__name__}.{name}"] = [
                    (
                        each.name,
                        each.kind.name,
                        None if each.default is each.empty else repr(each.default),
                    )
                    for each in parameters
                ]
    return found


def blocks(formats):
    rng = np.random.default_rng(0)
    for format in formats:
        values, nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]]
        # No scale that is made of such bytes is infinite.
        yield gg.Quantized(rng.integers(0, 0x3C, (19, 256 // values * nbytes), np.uint8), format)


def store(folder):
    expected = {"signatures": signatures()}

    def pickled(name, thing, facts):
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            (folder / f"{name}-{protocol}").write_bytes(pickle.dumps(thing, protocol))
            expected[f"{name}-{protocol}"] = facts

    def converted(source, name, dtype):
        gg.checkpoint.convert(folder / source, folder / name, dtype)
        expected[name] = model_contents(folder / name)

    is_first_release = not hasattr(gg.checkpoint, "save")
    quantized = {
        q.format: q for q in blocks(FIRST_FORMATS + LATER_FORMATS * (not is_first_release))
    }
    weight = np.random.default_rng(1).standard_normal((19, 256), np.float32)
    floats = {np.dtype(dtype).name: weight.astype(dtype) for dtype in FLOATS}
    for format, tensor in quantized.items():
        pickled(f"quantized-{format}", tensor, contents(tensor))
        pickled(f"quantized-{format}-view", tensor[::-2], contents(tensor[::-2]))

    save_model(folder / "source")
    safetensors.numpy.save_file({"w": weight}, folder / "source.safetensors", {"by": "é"})
    for dtype in ("fp16", "bf16"):
        converted("source", f"model-{dtype}", dtype)
        converted("source.safetensors", f"model-{dtype}.safetensors", dtype)
    if is_first_release:
        return expected

    for compute, weights in [
        ("float32", floats | quantized),
        ("bf16", floats),
        ("int8", quantized),
    ]:
        for name, tensor in weights.items():
            held = tensor.astype(ml_dtypes.bfloat16) if compute == "bf16" else tensor
            values = gg.cpu.cast(held, "float32").tobytes()
            packed = gg.cpu.pack(tensor, compute=compute)
            pickled(f"packed-{compute}-{name}", packed, (compute, tensor.shape, values))
    for dtype in ("fp16", "Q8_0", "Q4_K_M", "Q2_K", "IQ4_XS", "MXFP4"):
        converted("source", f"model-{dtype}.gguf", dtype)

    numbers = {f"{kind}{size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
    metadata = {name: dtype.type(7) for name, dtype in (numbers | {"f8": np.dtype("f8")}).items()}
    metadata |= {f"list.{name}": np.arange(3, dtype=dtype) for name, dtype in numbers.items()}
    metadata |= {"text": "é\udcff", "texts": ["a", ""], "flag": True, "f4": 0.5}
    # The release wrote this with a type that llama.cpp refuses.
    metadata |= {"general.architecture": "llama", "llama.rope.freq_base": 1000000}
    integers = {name: np.arange(3, dtype=dtype) for name, dtype in numbers.items()}
    gg.checkpoint.save(folder / "model-saved.gguf", floats | quantized, metadata)
    gg.checkpoint.save(folder / "model-saved.safetensors", floats | integers, {"by": "é"})
    for name in ("model-saved.gguf", "model-saved.safetensors"):
        expected[name] = model_contents(folder / name)
    metadata = gg.checkpoint.open(folder / "model-saved.gguf").metadata
    pickled("metadata", metadata, typed(metadata))
    return expected


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    assert folder.name in Path(gg.__file__).parts, f"{gg.__file__} is not release {folder.name}"
    (folder / "expected.pickle").write_bytes(pickle.dumps(store(folder)))
