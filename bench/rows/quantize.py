"""quantize beside ggml's quantisers: speed, error, and what the error costs a model."""

import ctypes
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import gg
import gg.base
import gg.checkpoint
import gg.cpu
from bench.harness import problems
from bench.harness.arrays import Array, whole
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.models import real_weights
from bench.models.quantizer_targets import TARGETS
from bench.peers.foreign import ALLOCATE, pointer, with_new_out
from bench.report.quantizer_tables import divergence_table, error_table, moments_table

# Each matrix's model, its name, and whether the file holds it as (inputs, outputs).
_MATRICES = {
    "GPT2-768x768": (real_weights.REPOSITORY, "h.5.attn.c_proj.weight", True),
    "SmolLM2-576x1536": (real_weights.SMOLLM2, "model.layers.15.mlp.down_proj.weight", False),
}
_CHECKED_ROWS = 256
_TENTH, _ONE_THREAD = "gg on a tenth", "gg on one thread"


def _matrix(name: str) -> Array:
    repository, tensor, is_transposed = _MATRICES[name]
    with gg.checkpoint.open(real_weights.model_file(repository)) as tensors:
        x = np.asarray(tensors[tensor])
        return np.array(x.T if is_transposed else x, np.float32, order="C")


def _checked_rows(x: Array) -> Array:
    return x[:: max(1, len(x) // _CHECKED_ROWS)]


def _decoded(data: Array, block_format: str) -> Array:
    return gg.base.dequantize(gg.Quantized(_checked_rows(data).view(np.uint8), block_format))


def _ours(x: Array, block_format: str, importance: Array | None, out: None) -> list[Call]:
    names = {"quantize": gg.cpu.quantize, "x": x, "format": block_format, "a": importance}
    code = "quantize(x, format, importance=a)"
    return [Call(code, names, read=lambda q: _decoded(q.data, block_format))]


def _ggmls(x: Array, block_format: str, importance: Array | None, out: None) -> list[Call]:
    from bench.peers.ggml_api import call, cpu_procedure, type_code

    rows, columns = x.shape
    names = {
        "quantize": cpu_procedure("ggml_quantize_chunk"),
        "type": type_code(block_format),
        "x": pointer(x),
        "void_p": ctypes.c_void_p,
        "start": ctypes.c_int64(0),
        "rows": ctypes.c_int64(rows),
        "columns": ctypes.c_int64(columns),
        "a": None if importance is None else pointer(importance),
    }
    code = f"quantize(type, x, void_p({ALLOCATE}), start, rows, columns, a)"
    shape = (rows, call("ggml_row_size", names["type"], columns))
    spelling = with_new_out(code, names, shape, np.dtype(np.uint8))
    return [replace(spelling, read=partial(_decoded, block_format=block_format))]


def _relative_error(y: Array, x: Array) -> float:
    return float(np.linalg.norm(y - x) / np.linalg.norm(x))


def _problem(x: Array, block_format: str, importance: Array | None = None) -> Problem:
    # The error of a grid with half the levels, and always less than that of zeros.
    tolerance = min(0.95, 3 * 2.0 ** -TARGETS[block_format].code_bits)
    operands, expected = (x, block_format, importance), _checked_rows(x)
    return Problem(
        "quantize", operands, None, expected, x.size, tolerance, whole, error=_relative_error
    )


def _spelled(*entries: Entry) -> list[Entry]:
    return [replace(entry, spell=_ours) for entry in entries]


def _entries(matrix: str, block_format: str, weighted: bool) -> list[Entry]:
    x = _matrix(matrix)
    importance = np.asarray(np.random.default_rng(0).lognormal(size=x.shape[1]), np.float32)
    problem = _problem(x, block_format, importance if weighted else None)
    ours = [problems.ours(problem)]
    if gg.cpu.isa() == "avx512":
        ours.append(problems.variant("gg on avx2", problem, isa="avx2"))
    return [*_spelled(*ours), Entry("ggml", "ggml", problem, spell=_ggmls)]


def _bell_values(rows: int) -> Array:
    return np.resize(np.random.default_rng(0).standard_normal(2**20, np.float32), (rows, 4096))


def _large_entries(block_format: str) -> list[Entry]:
    problem = _problem(_bell_values(4096), block_format)
    return [*_spelled(problems.ours(problem)), Entry("ggml", "ggml", problem, spell=_ggmls)]


def _under_a_matrix(block_format: str, width: int) -> list[Entry]:
    x, columns = np.ascontiguousarray(_bell_values(width)[:, :width]), np.arange(width)
    moments = (0.5 ** np.abs(columns - columns[:, None]).clip(max=60)).astype(np.float32)
    diagonal = _problem(x, block_format, np.diag(moments))
    ours = problems.ours(_problem(x, block_format, moments))
    return _spelled(ours, problems.variant("gg with its diagonal", diagonal))


def _gigabyte(block_format: str) -> list[Entry]:
    x = _bell_values(65536)
    tenth = problems.variant(_TENTH, _problem(x[: len(x) // 10], block_format))
    return _spelled(problems.ours(_problem(x, block_format)), tenth)


def _two_threads(block_format: str) -> list[Entry]:
    problem = _problem(_bell_values(4096), block_format)
    ours = replace(problems.ours(problem), threads=2)
    return _spelled(ours, problems.variant(_ONE_THREAD, problem))


def rows() -> Iterator[Row]:
    for group, weighted in (("quantize", False), ("quantize-importance", True)):
        for block_format, targets in TARGETS.items():
            least = targets.weighted_speed if weighted else targets.speed
            for matrix in _MATRICES:
                build = partial(_entries, matrix, block_format, weighted)
                yield Row(f"{group}/{block_format}/{matrix}", build, [Target(least)], "Melem/s")
    for name in ("Q1_0", "TQ1_0", "TQ2_0", "Q2_0", "NVFP4"):
        build = partial(_large_entries, name)
        yield Row(f"quantize-large/{name}/4096x4096", build, [Target(1)], "Melem/s")
    for name in ("Q4_0", "Q4_K"):
        for width in (768, 4096):
            build = partial(_under_a_matrix, name, width)
            yield Row(f"quantize-matrix/{name}/{width}x{width}", build, unit="Melem/s")
    for name in ("Q8_0", "Q4_K"):
        linear = [Target(0.9, _TENTH)]
        yield Row(f"quantize-gigabyte/{name}/256M", partial(_gigabyte, name), linear, "Melem/s")
        yield Row(f"quantize-threads/{name}/16M", partial(_two_threads, name), unit="Melem/s")


SECTIONS = (
    Section(
        "quantize",
        "Speed",
        "One matrix of each model, from float32 to a new array, on one thread. The peer is "
        "`ggml_quantize_chunk`. gg's time includes its check of every value for NaN and overflow.",
    ),
    Section(
        "quantize-importance",
        "Speed with importance",
        "The same, with log-normal importance. ggml ignores it in Q8_0, MXFP4, NVFP4 "
        "and the formats of under 2.5 bits.",
    ),
    Section("quantize-large", "A large matrix", "Normal values, without importance."),
    Section(
        "quantize-matrix",
        "Speed with a matrix of importance",
        "A square weight, with the time to factor the matrix. ggml has nothing of the kind.",
    ),
    Section(
        "quantize-gigabyte",
        "A gigabyte",
        "1 GiB of float32 should take ten times as long as a tenth of it: a ratio of 1 here.",
    ),
    Section("quantize-threads", "Two threads"),
    Section(
        "quantize-error",
        "Error",
        "From `python -m bench quantizer`, on every 32nd row of each of the model's "
        "matrices whose rows hold whole blocks. Error is the RMS of decoded minus source, over the "
        "source's RMS. With importance, both are weighted by it, and it is the mean square of "
        "each matrix's inputs over 1,024 tokens. Each cell has gg's error over ggml's for all "
        "matrices together, and in brackets for the matrix where gg does worst.",
        error_table,
    ),
    Section(
        "quantize-divergence",
        "What it costs a model",
        "From the same command: the KL divergence of the next token's distribution from the "
        "float32 model's, in nats, averaged over 4,096 tokens of the Python language reference in "
        "contexts of 512. The model runs in float32 on decoded weights. "
        "Both models use their embedding as their last matrix too, which `llama-quantize` and "
        "`gg convert` never give fewer than six bits. With four, GPT-2 is ruined under either "
        "quantiser, and the figure hangs on how three columns of a few common tokens happen to "
        "round: small changes to the search move it by 20% either way, so those rows "
        "say little.",
        divergence_table,
    ),
    Section(
        "quantize-moments",
        "With a matrix of importance",
        "From the same command: GPT-2's KL divergence with the matrices of its layers in one "
        "format, and its embedding in float32. The inputs' second moments come from one pass of "
        "the float32 model over 24,576 tokens of prose, code and chat. gg is given each whole "
        "matrix, and ggml its diagonal, which is all that it takes. The divergence is over "
        "21,504 other tokens, in contexts of 512.",
        moments_table,
    ),
)
