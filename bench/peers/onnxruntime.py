"""ONNX Runtime: a model of one node on one thread, with the arrays bound to it."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

from bench.harness.arrays import Array
from bench.harness.contest import Call

_OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
_IR_VERSION = 11
_ACTIVATIONS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "gelu": [("Gelu", {"approximate": "tanh"}), ("FastGelu", {"domain": "com.microsoft"})],
    "gelu_erf": [("Gelu", {})],
    "gelu_quick": [("QuickGelu", {"domain": "com.microsoft", "alpha": 1.702})],
    "silu": [("QuickGelu", {"domain": "com.microsoft", "alpha": 1.0})],
}


def _element_type(array: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def _session(node: Any, inputs: dict[str, Array], like_output: Array) -> Any:
    def describe(name: str, array: Array) -> Any:
        return helper.make_tensor_value_info(name, _element_type(array), array.shape)

    described = [describe(*item) for item in inputs.items()]
    graph = helper.make_graph([node], "bench", described, [describe("out", like_output)])
    model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _call(operator: str, operands: list[Array], out: Array | None, **attributes: Any) -> Call:
    inputs = {f"in{i}": operand for i, operand in enumerate(operands)}
    node = helper.make_node(operator, list(inputs), ["out"], **attributes)
    session = _session(node, inputs, operands[0] if out is None else out)
    if out is None:
        names = {operator: session.run, "outputs": ["out"], "inputs": inputs}
        return Call(f"{operator}(outputs, inputs)", names, read=lambda outputs: outputs[0])
    binding = session.io_binding()
    for name, array in (*inputs.items(), ("out", out)):
        bind = binding.bind_output if name == "out" else binding.bind_input
        bind(name, "cpu", 0, _element_type(array), array.shape, array.ctypes.data)
    return Call(f"{operator}(binding)", {operator: session.run_with_iobinding, "binding": binding})


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    if out is None or {x.dtype.name, dtype.name} != {"float32", "float16"}:
        return []
    return [_call("Cast", [x], out, to=_element_type(out))]


def activation(name: str, x: Array, out: Array) -> list[Call]:
    if x.dtype.name == "bfloat16":
        return []
    return [_call(operator, [x], out, **attributes) for operator, attributes in _ACTIVATIONS[name]]


def softmax(x: Array, out: Array) -> list[Call]:
    return [_call("Softmax", [x], out)] if x.dtype == np.float32 else []


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    operator = {"layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization"}[name]
    return [_call(operator, [x, *parameters], out)] if x.dtype == np.float32 else []
