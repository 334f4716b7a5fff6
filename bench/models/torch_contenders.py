"""What each contender does in its library's process."""

import functools
import gc
import os
import re
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.arrays import Array
from bench.models import llama_contenders
from bench.models import torch_works as works
from bench.models.real_weights import CACHE
from bench.peers.minilm import ONNX_REPOSITORY, cached_file, fused_onnx

OURS, EXACT, TORCH = "gg", "gg float32", "torch"
OTHER_FORMATS = [f"gg {name}" for name in ("bfloat16", "Q6_K", "Q5_K", "Q4_K", "Q4_0")]
DYNAMIC, TORCHAO = "torch int8", "torchao int8"
ONNX, OPENVINO = "ONNX Runtime int8", "OpenVINO int8"
TRANSFORMERS, LLAMA_CPP = "transformers", llama_contenders.PEER
OWN_PROCESS = (ONNX, OPENVINO, LLAMA_CPP)
"""The others run on torch's threads, and so share a process."""

_TURN_SECONDS = 0.1
Run = Callable[[], Any]


@functools.cache
def _torch_model(name: str, work: str) -> Any:
    import torch

    import gg.torch

    model = works.float32_model(work)
    if name.startswith(OURS):
        return gg.torch.accelerate(model, name.partition(" ")[2] or "Q8_0")
    if name == DYNAMIC:
        quantization: Any = torch.ao.quantization
        per_row = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
        return quantization.quantize_dynamic(model, per_row, inplace=True)
    if name == TORCHAO:
        from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

        quantize_(model, Int8DynamicActivationInt8WeightConfig())
        return torch.compile(model, dynamic=False)
    return model


def _in_torch(name: str, work: str, inputs: dict[str, Any], threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    model = _torch_model(name, work)
    tensors = {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in inputs.items()}
    return torch.no_grad()(lambda: model(**tensors)[0].numpy())


def _made_once(name: str, make: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        make(unfinished := path.with_stem("partial"))
        os.replace(unfinished, path)
    return path


@functools.cache
def _onnx_session(threads: int) -> Any:
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    import gg.cpu

    quantize = functools.partial(
        quantize_dynamic,
        fused_onnx(cached_file(ONNX_REPOSITORY, "onnx/model.onnx")),
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=not any("vnni" in name for name in gg.cpu.features()),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    path = _made_once("minilm-int8.onnx", quantize)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _save_openvino_int8(path: Path) -> None:
    import nncf
    import openvino

    texts = works.token_ids(works.WORKS["MiniLM-32x128"], skipped=100_000)[:, None]
    samples = [
        {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        for ids in texts
    ]
    model = openvino.Core().read_model(cached_file(ONNX_REPOSITORY, "onnx/model.onnx"))
    options = {"model_type": nncf.ModelType.TRANSFORMER, "subset_size": len(samples)}
    model = nncf.quantize(model, nncf.Dataset(samples), **options)
    openvino.save_model(model, path / "model.xml", compress_to_fp16=False)


@functools.cache
def _openvino_request(shape: tuple[int, ...], threads: int) -> Any:
    import openvino

    folder = _made_once("minilm-openvino", _save_openvino_int8)
    model = openvino.Core().read_model(folder / "model.xml")
    model.reshape({each.any_name: list(shape) for each in model.inputs})
    options = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    return openvino.compile_model(model, "CPU", options).create_infer_request()


def _runner(name: str, work: str, inputs: dict[str, Any], threads: int) -> Run:
    if name == ONNX:
        return lambda: _onnx_session(threads).run(None, inputs)[0]
    if name == OPENVINO:
        return lambda: _openvino_request(inputs["input_ids"].shape, threads).infer(inputs)[0]
    return _in_torch(name, work, inputs, threads)


def result(name: str, work: str, inputs: dict[str, Any], threads: int) -> Array:
    """It also loads the model and warms it up."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's int8 is deprecated
        return np.array(_runner(name, work, inputs, threads)())


def seconds(name: str, work: str, inputs: dict[str, Any], threads: int) -> float:
    run, times = _runner(name, work, inputs, threads), list[float]()
    while sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def forget_models() -> None:
    _torch_model.cache_clear()
    _language_model.cache_clear()
    gc.collect()


@functools.cache
def _language_model(name: str, path: Path) -> Any:
    import transformers

    import gg.torch

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if name == OURS:
        return gg.torch.load(path)
    return transformers.AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name)


def on_gguf(name: str, path: Path, threads: int, test: str, count: int) -> tuple[float, Array]:
    """The seconds, and the last logits of a prompt. In torch, tg128 is a greedy `generate`."""
    if name == LLAMA_CPP:
        return llama_contenders.run(name, path, None, threads, test, count)
    import torch

    torch.set_num_threads(threads)
    model = _language_model(name, path)
    ids = torch.tensor(np.random.default_rng(0).integers(llama_contenders.TOKENS, size=(1, count)))
    start = time.perf_counter()
    with torch.no_grad():
        if test == "pp512":
            output = model(ids, logits_to_keep=1).logits[0]
        else:
            output = model.generate(
                ids[:, :1], max_new_tokens=count, do_sample=False, eos_token_id=None
            )
            assert output.shape == (1, count + 1)
    return time.perf_counter() - start, output.numpy()


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text(encoding="ascii"))
    return 1024 * int(found[1]) if found else 0


def memory_of_load(path: Path) -> dict[str, float]:
    """In a new process on Linux, beyond the imports, as shares of the file."""
    import transformers

    import gg.torch
    import gg.torch._files

    transformers.LlamaForCausalLM, transformers.AutoConfig  # noqa: B018 - this imports them
    before, code_before = _resident("VmRSS"), _resident("RssFile")
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # forgets the peak
    _model = gg.torch.load(path)
    # torch's library is paged in as its code first runs. No page of the model's file is mapped.
    before += _resident("RssFile") - code_before
    fields = {"memory after load, over the file": "VmRSS", "its peak, over the file": "VmHWM"}
    return {
        label: (_resident(field) - before) / path.stat().st_size for label, field in fields.items()
    }
