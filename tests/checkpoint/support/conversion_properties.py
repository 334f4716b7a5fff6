"""What holds for any bytes in the files that steer a conversion, and valid ones to mutate.

Each check says whether the bytes were accepted. If not, the cause is one short, printable line.
"""

import json
import math
import os
import struct
from pathlib import Path

import llama_folders as folders
import model_bytes as mb

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats import gguf, gguf_writer, json_text, safetensors
from gg.checkpoint._formats.header import Header, TensorEntry
from gg.checkpoint._models import importance
from gg.checkpoint._models.config import read_config
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.model import Model
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._read.files import TensorFile
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources import decoding, schemes


def legacy_importance(entries, footer=b""):
    """`entries` maps a name to its count of calls and its sums."""
    data = struct.pack("<i", len(entries))
    for name, (calls, sums) in entries.items():
        layout = f"<i{len(name)}sii{len(sums)}f"
        data += struct.pack(layout, len(name), name.encode(), calls, len(sums), *sums)
    return data + footer


def _accepts(parse):
    def check(data):
        try:
            parse(data)
        except FormatError as error:
            message = str(error)
        except ValueError as error:  # a FormatError that has been given its file
            message = str(error)
            if not message.startswith("fuzzed"):
                raise
        else:
            return True
        assert message.isprintable()
        assert 0 < len(message) < 5000
        return False

    return check


def _assert_writable(metadata):
    written = gguf.parse_header(gguf_writer.lay_out(metadata, []).header).metadata
    assert list(written) == list(metadata)


@_accepts
def _check_importance(data):
    for tensor in importance.parse_header(data).tensors:
        assert 0 < tensor.offset <= tensor.offset + tensor.nbytes <= len(data)


@_accepts
def _check_config(data):
    _assert_writable(read_config(json_text.parse_object(data, "it")).metadata)


class _FolderInMemory(ModelFolder):
    """`files` has the value of each JSON file, by its path."""

    def __init__(self, files):
        self.path, self.warnings, self._files = Path("fuzzed"), [], files
        self.config_path = self.path / "config.json"
        self.config = folders.configuration(vocab_size=8, pad_token_id=[1, 2])

    def find(self, name, within=None):
        path = (within or self.path) / name
        return path if self._key(path) in self._files and name.endswith(".json") else None

    def json(self, path):
        return self._files[self._key(path)]

    def _key(self, path):
        return path.relative_to(self.path).as_posix()


@_accepts
def _check_folder(data):
    folder = _FolderInMemory(json_text.parse_object(data, "it"))
    metadata = Model(folder).metadata()
    assert all(warning.isprintable() for warning in folder.warnings)
    assert len(set(metadata["tokenizer.ggml.tokens"])) == 8
    assert all(0 <= number < 8 for key, number in metadata.items() if key.endswith("_id"))
    _assert_writable(metadata)


@_accepts
def _check_scales(data):
    """A configuration, with the types and shapes of its tensors. No scale is read out of bounds."""
    config = Settings(json_text.parse_object(data, "it"))
    entries = []
    for name in config.part("tensors").values:
        fields = config.part("tensors").part(name)
        storage = safetensors.TYPES.get(fields.text("dtype"), safetensors.TYPES["F32"])
        shape = tuple(Settings({"n": n}).count("n", least=0) % 300 for n in fields.items("shape"))
        entries.append(TensorEntry(name.replace("comfy", ""), storage, shape[:4], 0, 0))
    file = TensorFile(
        Path("fuzzed"), Header("safetensors", {}, entries), b"", os.stat_result([0] * 10)
    )
    scheme = schemes.read_scheme(config.values)
    for tensor in decoding.decoded_tensors(Weights(file.path, [file]), scheme, []).values():
        if hasattr(tensor, "_grid") and tensor.size:
            assert math.prod(tensor._grid) == tensor._scales.size


def _texts(*values):
    return [json.dumps(value).encode() for value in values]


def _tensors(**tensors):
    fields = {name.replace("__", "."): value for name, value in tensors.items()}
    return {name: {"dtype": dtype, "shape": shape} for name, (dtype, *shape) in fields.items()}


_IMPORTANCE_TABLE = [
    mb.gguf_tensor("w.in_sum2", (4, 2), mb.GGML_F32, 0),
    mb.gguf_tensor("w.counts", (1, 2), mb.GGML_F32, 32),
]
_TOKENIZER = folders.tokenizer() | {
    "added_tokens": [folders.added_token(3, "<|s|>")],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
    "post_processor": folders.adding(("<|s|>", 3), ("a", 0)),
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"], "b a"]},
}
_CHAT_FILES = {
    "tokenizer_config.json": {
        "eos_token": {"content": "b"},
        "add_bos_token": True,
        "added_tokens_decoder": {"4": {"content": "<t>", "rstrip": False}},
        "chat_template": [{"name": "default", "template": "{{ eos_token }}"}],
    },
    "generation_config.json": {"eos_token_id": [0, 4], "top_k": 5, "stop_strings": ["<t>"]},
}
_EMBEDDER_FILES = {
    "added_tokens.json": {"<t>": 4},
    "special_tokens_map.json": {"pad_token": "<p>", "extra_special_tokens": ["<x>"]},
    "modules.json": folders.modules("Transformer", "Pooling"),
    "1_Pooling/config.json": {"pooling_mode": ["mean"], "include_prompt": True},
    "sentence_bert_config.json": {"model_args": {}, "modality_config": {"message": {"a": 1}}},
    "config_sentence_transformers.json": {"prompts": {"q": "Q: "}, "default_prompt_name": "q"},
}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4, "rope_type": "llama3"}
_YARN = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32, "rope_theta": 1e6}
_GROUPS = {
    "a": {"weights": {"type": "float", "strategy": "block", "block_structure": [8, 8]}},
    "b": {"weights": {"num_bits": 8, "strategy": "group", "group_size": 2}},
}

PARSERS = {
    "importance": (
        [
            legacy_importance({"a": (2, [1, 2]), "b": (0, [3])}, struct.pack("<ii2s", 5, 2, b"en")),
            mb.gguf_bytes([], _IMPORTANCE_TABLE, bytes(40)),
        ],
        _check_importance,
    ),
    "config": (
        _texts(
            folders.configuration(rope_scaling=_LLAMA3, hidden_act="silu"),
            folders.configuration("qwen2", use_sliding_window=True, sliding_window=8),
            folders.configuration("qwen3", rope_parameters=_YARN, layer_types=["full_attention"]),
        ),
        _check_config,
    ),
    "tokenizer": (
        _texts(
            *(
                {"tokenizer.json": _TOKENIZER | {"pre_tokenizer": steps}, **others}
                for steps, others in (
                    (folders.DIGITS_THEN_GPT2, _CHAT_FILES),
                    (folders.split_by(folders.QWEN2_REGEX), _EMBEDDER_FILES),
                )
            )
        ),
        _check_folder,
    ),
    "scales": (
        _texts(
            {
                "quantization_config": {"quant_method": "fp8", "weight_block_size": [8, 2]},
                "tensors": _tensors(x=("F8_E4M3", 2, 9, 31), x_scale_inv=("F32", 2, 2, 16)),
            },
            {
                "quantization_config": {
                    "quant_method": "compressed-tensors",
                    "format": "float-quantized",
                    "config_groups": _GROUPS,
                    "sparsity_config": {"format": "dense"},
                },
                "tensors": _tensors(x__weight=("F8_E5M2", 9, 32), x__weight_scale=("F16", 2, 4)),
            },
            {"tensors": _tensors(e_blocks=("U8", 2, 9, 1, 16), e_scales=("U8", 2, 9, 1))},
            {"tensors": _tensors(x__weight=("F8_E4M3", 8, 32), x__scale=("U8", 2, 8))},
        ),
        _check_scales,
    ),
}
