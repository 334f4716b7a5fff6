"""What holds for any bytes at all, and valid files to start mutating from."""

import itertools
import math
import struct
from pathlib import Path

import model_bytes as mb

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats import detect
from gg.checkpoint._read.files import TensorFile
from gg.checkpoint._read.mapping import is_readable, map_tensor

_SAFETENSORS_HEADER = {
    "__metadata__": {"format": "pt", "note": 'a "[quoted]" \\ é'},
    "a": mb.entry("F32", [2, 2], [0, 16]),
    "b": mb.entry("F16", [3], [16, 22]),
    "empty": mb.entry("I64", [0, 4], [22, 22]),
    "scalar": mb.entry("U8", [], [22, 23]),
    "packed": mb.entry("F4", [2], [23, 24]),
    "future": mb.entry("X9", [5], [24, 26]),
}
_GGUF_KEYS = [
    mb.gguf_key("general.alignment", mb.U32, struct.pack("<I", 32)),
    mb.gguf_key("name", mb.STRING, mb.gguf_string("é")),
    mb.gguf_key("tokens", mb.ARRAY, mb.gguf_array(mb.STRING, 2, mb.gguf_string("ab") * 2)),
    mb.gguf_key("nested", mb.ARRAY, mb.gguf_array(mb.ARRAY, 1, mb.gguf_array(mb.I16, 2, b"abcd"))),
    mb.gguf_key("flag", mb.BOOL, b"\1"),
]
_GGUF_TENSORS = [
    mb.gguf_tensor("a", (4, 2), mb.GGML_F32, 0),
    mb.gguf_tensor("q", (32, 1), mb.GGML_Q4_0, 32),
    mb.gguf_tensor("iq", (32,), mb.GGML_IQ4_NL, 64),
    mb.gguf_tensor("h", (3,), mb.GGML_F16, 96),
]
SEEDS = {
    "safetensors": [
        mb.safetensors_bytes(_SAFETENSORS_HEADER, bytes(range(26))),
        mb.safetensors_bytes({"w": mb.entry()}, bytes(range(8))),
    ],
    "gguf": [
        mb.gguf_bytes(_GGUF_KEYS, _GGUF_TENSORS, bytes(range(102))),
        mb.gguf_bytes([], [mb.gguf_tensor()], bytes(range(32)), version=2),
        b"GGUF" + struct.pack(">IQQQ1sIQIQ7x", 3, 1, 0, 1, b"w", 1, 2, 0, 0) + bytes(8),
    ],
}


def check(data):
    """Bytes are refused in one short, printable line, or all their tensors lie apart within them.

    Returns the header if they were accepted.
    """
    try:
        header = detect.parse_header(data)
    except FormatError as error:
        message = str(error)
        header = None
    if header is None:
        assert message.isprintable()
        assert 0 < len(message) < 5000
        return None

    spans = sorted((t.offset, t.offset + t.nbytes) for t in header.tensors if t.nbytes)
    assert all(0 < start < end <= len(data) for start, end in spans)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert len({entry.name for entry in header.tensors}) == len(header.tensors)
    file = TensorFile(Path("fuzzed"), header, data, None)
    for entry in header.tensors:
        if is_readable(header, entry.type):
            tensor = map_tensor(file, entry)
            assert tensor.shape == entry.shape
            assert tensor.size == math.prod(entry.shape)
            assert tensor.nbytes == entry.nbytes
    return header
