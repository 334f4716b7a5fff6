"""torch's and ONNX Runtime's products on weights that they have laid out beforehand."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

import gg
import gg.cpu
from bench import peers
from bench.harness.arrays import Array
from bench.harness.contest import Call


def torch_bf16(x: Array, weights: Sequence[Array], out: None) -> list[Call]:
    ours = peers.load("torch")
    onednn = ours.torch.ops.mkldnn
    (weight,) = weights
    names = {
        "linear": onednn._linear_pointwise.default,
        "x": ours._tensor(x),
        "w": onednn._reorder_linear_weight(ours._tensor(weight), len(x)),
    }
    return [Call("linear(x, w, None, 'none', [], '')", names, read=lambda y: y.float().numpy())]


def torch_dynamic_int8(x: Array, weights: Sequence[gg.Quantized], out: None) -> list[Call]:
    torch = peers.load("torch").torch
    values = torch.from_numpy(gg.cpu.cast(weights[0], "float32"))
    scales, zeros = values.abs().amax(1) / 127, torch.zeros(len(values), dtype=torch.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its quantised tensors are deprecated.
        codes = torch.quantize_per_channel(values, scales, zeros, 0, torch.qint8)
    # Its weights are larger than the blocks, so fewer of them empty the cache.
    distinct = max(1, sum(each.nbytes for each in weights) // values.numel())
    packed = [torch.ops.quantized.linear_prepack(codes, None) for _ in range(distinct)]
    names = {
        "linear": torch.ops.quantized.linear_dynamic.default,
        "x": torch.from_numpy(x),
        "weights": [packed[i % distinct] for i in range(len(weights))],
    }
    return [Call("for w in weights: y = linear(x, w, True)\ny", names, read=lambda y: y.numpy())]


def onnxruntime_4_bits(x: Array, weights: Sequence[gg.Quantized], out: Array) -> list[Call]:
    """Of Q4_0 blocks, whose codes and scales it takes as they are."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    n, k = weights[0].shape
    blocks = weights[0].data.reshape(n, k // 32, 18)
    codes = np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1)
    constants = {
        "codes": codes[..., 0::2] | codes[..., 1::2] << 4,
        "scales": blocks[..., :2].copy().view("<f2").astype(np.float32).reshape(-1),
    }
    settings: dict[str, Any] = {"K": k, "N": n, "bits": 4, "block_size": 32, "accuracy_level": 4}
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["out"], domain="com.microsoft", **settings
    )
    graph = helper.make_graph(
        [node],
        "bench",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, out.shape)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    runs = []
    for _ in weights:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("out", "cpu", 0, np.float32, out.shape, out.ctypes.data)
        runs.append((session.run_with_iobinding, binding))
    return [Call("for run, binding in runs: run(binding)", {"runs": runs})]
