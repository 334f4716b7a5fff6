"""Arrays that aren't plain and contiguous, against our own speed on a contiguous copy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import isqrt

import gg.cpu
from bench import peers
from bench.harness import problems
from bench.harness.arrays import Array, K, M, copied, mapped_unaligned, size_name, uniform
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target

_CONTIGUOUS = "contiguous"
_CONVERTED = "x.numpy()"
_TARGETS = [Target(0.7, _CONTIGUOUS)]
_LEAST_ROW_WITH_TARGET = 64

_OPERATIONS: dict[str, tuple[str, Callable[[Array], Problem]]] = {
    "fp32-to-fp16": ("fp32", partial(problems.cast, kind="fp16")),
    "bf16-to-fp32": ("bf16", partial(problems.cast, kind="fp32")),
    "gelu": ("fp32", partial(problems.activation, "gelu")),
}


def _columns(width: int, n: int, kind: str) -> Array:
    """The middle third of each row, like the keys of a fused QKV projection."""
    return uniform((n // width, 3 * width), kind)[:, width : 2 * width]


def _transposed(n: int, kind: str) -> Array:
    return uniform((isqrt(n), isqrt(n)), kind).T


def _unaligned(n: int, kind: str) -> Array:
    return mapped_unaligned(uniform(n, kind))


def _view(operation: str, make_view: Callable[[int, str], Array], n: int) -> list[Entry]:
    kind, make_problem = _OPERATIONS[operation]
    x = make_view(n, kind)
    # torch needs aligned memory. In the large rows, either peer would take most of the run's time.
    rivals = [] if n > 64 * K else ["numpy", "torch"] if x.flags.aligned else ["numpy"]
    entries = problems.race(make_problem(x), *rivals)
    return [*entries, problems.variant(_CONTIGUOUS, make_problem(copied(x)))]


def _bias(width: int, n: int) -> list[Entry]:
    x = uniform((n // width, width))
    entries = problems.race(problems.binary("add", x, uniform(width, seed=1)), "numpy", "torch")
    whole_arrays = problems.binary("add", x, uniform(x.shape, seed=1))
    return [*entries, problems.variant(_CONTIGUOUS, whole_arrays)]


def _through_tensor(code: str, _: str, x: Array, out: Array) -> list[Call]:
    tensor = peers.load("torch").torch.from_numpy(x)
    return [Call(code, {"gelu": gg.cpu.gelu, "x": tensor, "out": out})]


def _tensor(n: int) -> list[Entry]:
    problem = problems.activation("gelu", uniform(n))
    direct = partial(_through_tensor, "gelu(x, out=out)")
    converted = partial(_through_tensor, "gelu(x.numpy(), out=out)")
    return [
        replace(problems.ours(problem), spell=direct),
        replace(problems.variant(_CONVERTED, problem), spell=converted),
        problems.variant("an array", problem),
    ]


def rows() -> Iterator[Row]:
    for n, widths in ((64 * K, (4, 16, 64, 1024)), (16 * M, (64, 1024))):
        size = size_name(n)
        for operation in _OPERATIONS:
            for width in widths:
                build = partial(_view, operation, partial(_columns, width), n)
                targets = _TARGETS if width >= _LEAST_ROW_WITH_TARGET and n < M else []
                yield Row(f"view/{operation}-columns-{width}/{size}", build, targets)
            build = partial(_view, operation, _unaligned, n)
            yield Row(f"view/{operation}-unaligned/{size}", build, _TARGETS)
            build = partial(_view, operation, _transposed, n)
            yield Row(f"view/{operation}-transposed/{size}", build)
        for width in widths:
            targets = _TARGETS if width >= _LEAST_ROW_WITH_TARGET else []
            yield Row(f"view/add-bias-{width}/{size}", partial(_bias, width, n), targets)
    yield Row("tensor/gelu/256", partial(_tensor, 256), [Target(0.9, _CONVERTED)])


SECTIONS = (
    Section(
        "view",
        "Views",
        "“Columns 64” is the middle 64 columns of rows of 192. “Unaligned” is a memory map that "
        "starts at an odd byte, and “transposed” is a square `x.T`. Each is written to a "
        "C-contiguous `out`. “Contiguous” is gg on a plain copy of the same values, or for a "
        "bias, on two whole arrays. Past the cache, column slices have no target: memory fetches "
        "more than their own lines.",
    ),
    Section(
        "tensor",
        "A torch tensor as input",
        "A call so small that taking the tensor is most of it, against gg on `x.numpy()`.",
    ),
)
