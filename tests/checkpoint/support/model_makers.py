"""Valid model files, written and read by the formats' own libraries, and ways to run gg on them."""

import json
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import gg.checkpoint

INDEX = "model.safetensors.index.json"


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def save(path, tensors=None, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file({"w": normal(4, 8)} if tensors is None else tensors, path, metadata)
    return path


def stored(path):
    """name -> (dtype, shape, bytes), as the safetensors library reads them."""
    return {
        name: (tensor["dtype"], tuple(tensor["shape"]), bytes(tensor["data"]))
        for name, tensor in safetensors.deserialize(path.read_bytes())
    }


def save_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def read_json(path):
    return json.loads(path.read_bytes())


def save_sharded(folder):
    """A model folder of two shards. Returns its tensors."""
    shards = {
        "model-00001-of-00002.safetensors": {"embed": normal(6, 4), "ids": np.arange(3)},
        "model-00002-of-00002.safetensors": {"head": normal(4, 6, seed=1), "norm": normal(5)},
    }
    for name, tensors in shards.items():
        save(folder / name, tensors, {"format": "pt"})
    weight_map = {name: shard for shard, tensors in shards.items() for name in tensors}
    metadata = {"total_parameters": 56, "total_size": 236}
    save_json(folder / INDEX, {"metadata": metadata, "weight_map": weight_map})
    save_json(folder / "config.json", {"model_type": "toy", "torch_dtype": "float32"})
    return {name: tensor for tensors in shards.values() for name, tensor in tensors.items()}


def as_cache_snapshot(folder, entry):
    """Lay a folder out as the Hugging Face cache does: links to blobs with meaningless names."""
    snapshot = entry / "snapshots" / "0123abcd"
    snapshot.mkdir(parents=True)
    (entry / "blobs").mkdir()
    for number, path in enumerate(sorted(folder.iterdir())):
        path.rename(entry / "blobs" / f"{number:08x}")
        (snapshot / path.name).symlink_to(f"../../blobs/{number:08x}")
    return snapshot


def save_gguf(path, tensors, add_metadata=lambda writer: None, **options):
    """A tensor is an array, or (bytes, type name) for a type that NumPy lacks."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    add_metadata(writer)
    for name, tensor in tensors.items():
        if isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[0], raw_dtype=gguf.GGMLQuantizationType[tensor[1]])
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(format, *shape):
    """Blocks of any bits but those that would make a scale infinite or NaN."""
    nbytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]][1]
    data = np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] * nbytes), np.uint8)
    data[..., 1::2] &= 0xBF
    return data


def tree(folder):
    """Everything under a folder, hidden or not: path -> bytes, or None for a folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def refusal(path, blamed=None):
    """The cause that `open` gives for a bad file, in a message of one line that names it."""
    with pytest.raises(ValueError, match=": ") as caught:
        gg.checkpoint.open(path)
    message, prefix = str(caught.value), f"{blamed or path}: "
    assert message.isprintable()
    assert message.startswith(prefix)
    return message.removeprefix(prefix)


def gg_command(*arguments, prelude=""):
    """The gg command in a process of its own, after some Python of the test's."""
    code = f"{prelude}\nimport sys, gg._cli\nsys.exit(gg._cli.main())"
    # Under a limit on file size, Python would leave its cached bytecode cut short.
    return [sys.executable, "-B", "-c", code, *map(str, arguments)]


def run_gg(*arguments, prelude=""):
    command = gg_command(*arguments, prelude=prelude)
    return subprocess.run(command, capture_output=True, text=True, check=False)


def peak_mib_of_gg(*arguments):
    # Not getrusage, whose figure starts at the size of the parent.
    prelude = "import atexit, pathlib\n"
    prelude += "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()))"
    result = run_gg(*arguments, prelude=prelude)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.partition("VmHWM:")[2].split()[0]) / 1024
