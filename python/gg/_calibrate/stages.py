"""The order in which a block uses its matrices, found by running it once."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gg._calibrate.context import Context
from gg._calibrate.network import Block, Matrix, Network, Source, Tap, taps_in


class Stage(NamedTuple):
    """Matrices that get the same input, or a stack of experts."""

    taps: list[Tap]
    part: nn.Module | None
    """The layer's child that holds them."""
    added_after: list[nn.Module] | None
    """If the product is added straight to the layer's result: the parts that were added before."""

    @property
    def is_stack(self) -> bool:
        return self.taps[0].is_stack


class _Probe(Source):
    def __init__(self) -> None:
        self.inputs: dict[Tap, Tensor] = {}
        self.products: dict[Tap, Tensor] = {}
        self.results: dict[nn.Module, Tensor] = {}

    def product(self, tap: Tap, matrix: Matrix, x: Tensor) -> Tensor:
        self.inputs.setdefault(tap, x)
        y = self.products[tap] = super().product(tap, matrix, x)
        return y

    def note_result(self, part: nn.Module, arguments: Any, result: Any) -> None:
        self.results[part] = result if isinstance(result, Tensor) else result[0]


def stages_of(network: Network, block: Block, hidden: Tensor, context: Context) -> list[Stage]:
    probe = _Probe()
    with ExitStack() as stack:
        stack.enter_context(network.observed_by(probe))
        for child in block.parts:
            stack.enter_context(child.register_forward_hook(probe.note_result))
        result = block.run(hidden, context)

    groups: dict[object, list[Tap]] = {}
    for tap, x in probe.inputs.items():
        groups.setdefault(tap if tap.is_stack else (x.data_ptr(), x.shape), []).append(tap)
    parts, terms = list(probe.results), list(probe.results.values())
    is_sum = bool(terms) and all(term.shape == hidden.shape for term in terms)
    is_sum = is_sum and _is_near(sum(terms, hidden), result, result - hidden)

    stages = []
    for taps in groups.values():
        part = next((each for each in parts if taps[0] in taps_in(each)), None)
        added_after = None
        if part is not None and is_sum and len(taps) == 1 and not taps[0].is_stack:
            product, term = probe.products[taps[0]], probe.results[part].flatten(0, -2)
            # Differences between tokens, so that a bias doesn't count.
            if product.shape == term.shape and _is_near(
                product.diff(dim=0), term.diff(dim=0), term
            ):
                added_after = parts[: parts.index(part)]
        stages.append(Stage(taps, part, added_after))
    return stages


def _is_near(a: Tensor, b: Tensor, scale: Tensor) -> bool:
    return bool(torch.dist(a, b) <= 1e-3 * scale.norm())
