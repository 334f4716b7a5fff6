"""What a configuration says of its quantised weights, and whether gg can decode those."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._sources.scaled_weights import CONFIG_KEYS
from gg.checkpoint._sources.source import Source

COMFY_METADATA = "_quantization_metadata"
_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "mxfp4", "mxfp8")
_COMPRESSED_FORMATS = (
    *("float-quantized", "naive-quantized", "mixed-precision"),
    *("mxfp8-quantized", "nvfp4-pack-quantized"),
)
# Those whose scales need no block size.
_MODELOPT_ALGORITHMS = ("NONE", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4")
_MX_BLOCK = (1, 32)

Block = tuple[int, int]


class Scheme(NamedTuple):
    """What a configuration says of the quantised weights."""

    method: str | None = None
    blocks: tuple[Block, ...] = ()  # the rows and columns that one scale may cover
    # Why fp8 can't be decoded, if the configuration beside a lone file is of an unknown scheme.
    refusal: str | None = None
    is_certain: bool = True  # that it is the configuration of these weights


def read_scheme(config: Mapping[str, Any]) -> Scheme:
    """The scheme of one model's configuration. One that gg can't decode is a FormatError."""
    key = next((key for key in CONFIG_KEYS if config.get(key)), None)
    if key is None:
        return Scheme()
    entry = json_object(config[key], key)
    method = entry.get("quant_method")
    if method in (None, "modelopt", "modelopt_mixed") and "quant_algo" in entry:
        return Scheme("modelopt", tuple(_modelopt_blocks(entry)))
    if method not in _METHODS:
        bitsandbytes = entry.get("load_in_4bit") or entry.get("load_in_8bit")
        raise undecodable(
            quoted(str(method or "bitsandbytes"))
            if method or bitsandbytes
            else f"a scheme that its {key} entry doesn't name, as MLX's doesn't"
        )
    if method == "compressed-tensors":
        return Scheme(method, tuple(_compressed_tensors_blocks(entry)))
    size = entry.get("weight_block_size") or list(_MX_BLOCK) * (method == "mxfp8")
    return Scheme(method, (_block(size),) if size else ())


def _modelopt_blocks(entry: Mapping[str, Any]) -> Iterator[Block]:
    layers = [entry]
    if str(entry["quant_algo"]).upper() == "MIXED_PRECISION":
        listed = json_object(entry.get("quantized_layers"), "quantized_layers")
        layers = [json_object(layer, "quantized_layers") for layer in listed.values()]
    for layer in layers:
        algorithm, size = str(layer.get("quant_algo")).upper(), layer.get("group_size")
        if algorithm == "MXFP8":
            yield _block([1, size]) if size else _MX_BLOCK
        elif algorithm == "FP8_PB_WO":
            yield _block([size or 128] * 2)
        elif algorithm not in _MODELOPT_ALGORITHMS:
            raise undecodable(f"ModelOpt's {quoted(algorithm)}")


def _compressed_tensors_blocks(entry: Mapping[str, Any]) -> Iterator[Block]:
    if entry.get("format") not in _COMPRESSED_FORMATS:
        raise undecodable(f"compressed-tensors' format {quoted(str(entry.get('format')))}")
    if entry.get("transform_config"):
        raise undecodable("compressed-tensors' transforms")
    sparsity = json_object(entry.get("sparsity_config") or {}, "sparsity_config")
    if sparsity.get("format", "dense") != "dense":
        raise undecodable(f"compressed-tensors' format {quoted(str(sparsity['format']))}")
    for group in json_object(entry.get("config_groups") or {}, "config_groups").values():
        weights = json_object(json_object(group, "config_groups").get("weights") or {}, "weights")
        kind = f"{weights.get('type', 'float')}{weights.get('num_bits', 8)}"
        is_nvfp4 = kind == "float4" and weights.get("strategy") == "tensor_group"
        if kind != "float8" and not is_nvfp4:
            raise undecodable(f"compressed-tensors' {quoted(kind)} weights")
        if weights.get("strategy") == "block":
            yield _block(weights.get("block_structure"))
        elif weights.get("strategy") == "group":
            yield _block([1, weights.get("group_size")])


def json_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def _block(size: object) -> Block:
    if not (
        isinstance(size, list) and len(size) == 2 and all(is_integer(n) and n > 0 for n in size)
    ):
        raise FormatError(f"the scales' block size, {quoted(str(size))}, is not two counts")
    return size[0], size[1]


def undecodable(what: str) -> FormatError:
    return FormatError(
        f"it is quantised with {what}, which gg can't decode; it decodes ggml's blocks, fp8, "
        "MXFP8, NVFP4 and gpt-oss's MXFP4. Convert the unquantised model instead"
    )


def is_fp8(tensor: Source) -> bool:
    return tensor.type.name.startswith("F8_")


def is_encoded(tensor: Source) -> bool:
    """Whether the values are in blocks or in fp8, rather than in a type to compute with."""
    return is_fp8(tensor) or tensor.type.dtype is None
