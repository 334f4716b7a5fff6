"""Models in gg.torch, which `python -m bench torch` measures."""

from functools import partial

from bench.harness.contest import Row, Section
from bench.report import tables


def rows() -> list[Row]:
    return []


_WITH_ERRORS = partial(tables.comparison, errors=True)

SECTIONS = (
    Section(
        "torch-Q8_0",
        "`accelerate` in Q8_0",
        "One forward pass of transformers' model, on texts × tokens of real text, one image, or 30 "
        "seconds of sound. flan-t5 also decodes 32 tokens at once, and SmolLM2 keeps the last "
        "logits. The error is the norm of the output's difference from torch's float32, over the "
        "output's. torch int8 is `quantize_dynamic`, per channel. torchao has dynamic int8 "
        "activations and weights, under `torch.compile`. ONNX Runtime runs the model from its "
        "transformer optimiser, in dynamic int8 per channel. OpenVINO has NNCF's static int8, "
        "calibrated on other text and compiled for the shape. Those two have their own processes. "
        "Install torchao, openvino and nncf to race them.",
        _WITH_ERRORS,
    ),
    Section("torch-float32", "`accelerate` in float32", "The same work, unrounded.", _WITH_ERRORS),
    Section("torch-formats", "Other formats", "gg alone is Q8_0.", _WITH_ERRORS),
    Section(
        "torch-gguf",
        "`load` on a GGUF",
        "For gg and transformers, tg128 is a greedy `generate` from one token; transformers, which "
        "expands the file to floats, stops after 16. llama.cpp's doesn't sample. pp512 reads 512 "
        "tokens and keeps the last logits. The 4B file has random weights: 4 layers of Qwen3-4B's "
        "widths, and 32,000 tokens. So have the files with the widths of Qwen3.5-35B-A3B and of "
        "Gemma 4 E4B and 26B-A4B, whose last layer is the one with full attention. Memory is "
        "resident memory beyond the imports, which include the pages of torch's code that "
        "loading touches, about 13 MB.",
    ),
)
