"""Tell a file's format from its first bytes, and say what it is when we don't read it."""

import re
from pathlib import Path

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats import gguf, safetensors
from gg.checkpoint._formats.header import FileBytes, Header

_HEAD_BYTES = 512
_WE_READ = "gg reads safetensors and GGUF"
_PYTORCH = (
    f"a PyTorch checkpoint (a pickle, as in .bin and .pt files); {_WE_READ}. "
    "Save it with safetensors.torch.save_file"
)
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_JSON_OBJECT = _TEXT_START + rb"\{"

# What version control leaves in place of a large file.
_POINTERS = (
    (
        _TEXT_START + rb"version https://(?:git-lfs|hawser)",
        "a Git LFS pointer, not the file itself. Fetch the file with `git lfs pull`",
    ),
    (rb"(?:\.\./)*\.git/annex/|/annex/objects/", "a git-annex pointer. Run `git annex get`"),
)
# The first pattern that matches at the start wins.
_OTHER_FORMATS = (
    *_POINTERS,
    (rb"PK\x03\x04.*\.npy", f"a NumPy .npz archive; {_WE_READ}"),
    (rb"PK\x03\x04.*data\.pkl", _PYTORCH),
    (rb"PK\x03\x04", f"a zip archive, as a PyTorch checkpoint is; {_WE_READ}"),
    (rb"\x80[\x02-\x05]", _PYTORCH),
    (rb"\x93NUMPY", f"a NumPy .npy file; {_WE_READ}. Open it with numpy.load"),
    (rb"\x89HDF", f"an HDF5 file (Keras or TensorFlow weights); {_WE_READ}"),
    (rb"lmgg|fmgg|tjgg|algg", "a GGML file, the format before GGUF. Get a GGUF of the model"),
    (rb"\x08[\x01-\x20][\x12\x3a\x42]", f"an ONNX model; {_WE_READ}"),
    (rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d", "a compressed file. Unpack it first"),
    (
        _TEXT_START + rb"<(?i:!doctype|html|\?xml)",
        "a web page, such as a failed download leaves. Download the file itself",
    ),
    (rb"\0{16}", "zeros at the start, as an unfinished download is. Download it again"),
)


def parse_header(data: FileBytes) -> Header:
    """Parse a safetensors or GGUF file, whatever its name says."""
    head = data[:_HEAD_BYTES]
    if head.startswith(gguf.MAGIC):
        return gguf.parse_header(data)
    # safetensors has no magic, and its header length can spell any short one. But the length's
    # upper half is zero, and JSON follows.
    length, rest = head[: safetensors.LENGTH_BYTES], head[safetensors.LENGTH_BYTES :]
    short_length = not any(length[4:])
    json_follows = re.match(_JSON_OBJECT, rest) is not None
    if not (short_length and json_follows):
        refuse_other_formats(data)
    if not short_length and re.match(_JSON_OBJECT + rb'\s*"', head):
        raise FormatError("it is JSON, not a model file. The name of a shard index ends in .json")
    if short_length or json_follows:
        return safetensors.parse_header(data)
    raise FormatError(f"it is neither a safetensors nor a GGUF file: it starts with {length!r}")


def refuse_other_formats(data: FileBytes) -> None:
    """Name what the bytes are, if they are something that gets mistaken for a model's file."""
    head = data[:_HEAD_BYTES]
    if not head:
        raise FormatError("the file is empty. Download or copy it again")
    for pattern, description in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise FormatError(f"it is {description}")


def pointer_at(path: Path) -> str | None:
    """What a file is, and what to do, if it only points to its content."""
    with path.open("rb", buffering=0) as file:
        head = file.read(_HEAD_BYTES)
    return next((text for pattern, text in _POINTERS if re.match(pattern, head)), None)
