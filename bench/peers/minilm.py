"""all-MiniLM-L6-v2 in torch and in ONNX Runtime, from a padded batch to unit vectors."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bench import peers
from bench.harness.arrays import Array
from bench.harness.contest import Call, Unavailable
from bench.models.real_weights import CACHE
from examples.embed import HEAD_SIZE

ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def cached_file(repository: str, name: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(repository, name), str):
        raise Unavailable(f"a model is missing: run `hf download {repository} {name}`")
    return path


def _pooled(vectors: Array, mask: Array) -> Array:
    sums = (mask[:, None].astype(vectors.dtype) @ vectors)[:, 0]
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def torch_encoder(
    weights: Mapping[str, Array], dtype: str, prepacked: bool
) -> Callable[[Array, Array], Array]:
    """With none of a framework's overhead. `prepacked` uses oneDNN's layout and fused GELU."""
    import torch
    from torch.nn import functional

    mkldnn = torch.ops.mkldnn
    tensors = {name: torch.tensor(w).to(getattr(torch, dtype)) for name, w in weights.items()}
    for name, tensor in tensors.items() if prepacked else ():
        if name.startswith("encoder.") and tensor.ndim == 2:
            tensors[name] = mkldnn._reorder_linear_weight(tensor, 4096)

    def linear(x: Any, name: str, gelu: bool = False) -> Any:
        parameters = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
        if prepacked:
            after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
            return mkldnn._linear_pointwise(x, *parameters, *after)
        y = functional.linear(x, *parameters)
        return torch.ops.aten.gelu_(y) if gelu else y

    def add_and_norm(x: Any, y: Any, name: str) -> Any:
        parameters = tensors[f"{name}.LayerNorm.weight"], tensors[f"{name}.LayerNorm.bias"]
        return torch.layer_norm(x.add_(y), x.shape[-1:], *parameters, 1e-12)

    def encode(ids: Array, mask: Array) -> Array:
        attends = None if mask.all() else torch.from_numpy(mask)[:, None, None]
        x = tensors["embeddings.word_embeddings.weight"][torch.from_numpy(ids)]
        x += tensors["embeddings.token_type_embeddings.weight"][0]
        positions = tensors["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x = add_and_norm(x, positions, "embeddings")
        for index in range(sum(name.endswith("query.weight") for name in tensors)):
            at = f"encoder.layer.{index}"
            q, k, v = (
                linear(x, f"{at}.attention.self.{part}")
                .view(*ids.shape, -1, HEAD_SIZE)
                .transpose(1, 2)
                for part in ("query", "key", "value")
            )
            mixed = functional.scaled_dot_product_attention(q, k, v, attends).transpose(1, 2)
            y = linear(mixed.reshape(x.shape), f"{at}.attention.output.dense")
            x = add_and_norm(x, y, f"{at}.attention.output")
            y = linear(linear(x, f"{at}.intermediate.dense", gelu=True), f"{at}.output.dense")
            x = add_and_norm(x, y, f"{at}.output")
        return _pooled(x.float().numpy(), mask)

    return encode


def torch_calls(
    weights: Mapping[str, Array], ids: Array, mask: Array, compute: str, out: None
) -> list[Call]:
    peers.load("torch")  # one thread, in inference mode
    dtype = {"float32": "float32", "bf16": "bfloat16"}[compute]
    names = {"ids": ids, "mask": mask}
    return [
        Call(
            f"{name}(ids, mask)", names | {name: torch_encoder(weights, dtype, name == "prepacked")}
        )
        for name in ("plain", "prepacked")
    ]


def fused_onnx(source: str) -> str:
    """ONNX Runtime's optimiser for transformers fuses more than a session does by itself."""
    from onnxruntime.transformers.optimizer import optimize_model

    path = CACHE / "minilm-fused.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial.onnx")
        optimize_model(source, "bert", opt_level=0).save_model_to_file(str(unfinished))
        os.replace(unfinished, path)
    return str(path)


def onnx_calls(
    weights: Mapping[str, Array], ids: Array, mask: Array, compute: str, out: None
) -> list[Call]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": 0 * ids}
    exported = cached_file(ONNX_REPOSITORY, "onnx/model.onnx")
    return [
        Call(
            f"pooled({name}.run(None, inputs)[0], mask)",
            {
                name: onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]),
                "pooled": _pooled,
                "inputs": inputs,
                "mask": mask,
            },
        )
        for name, path in (("exported", exported), ("fused", fused_onnx(exported)))
    ]
