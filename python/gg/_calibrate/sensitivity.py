"""How much the model's output depends on each matrix's, from one pass backwards.

If g is the gradient of the log-probability of a token that the model itself drew, then a small
change y in a matrix's output costs a KL divergence of (g·y)² / 2, on average.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gg import cpu
from gg._calibrate.context import Context
from gg._calibrate.moments import Factor
from gg._calibrate.network import Block, Matrix, Network, Source, Tap
from gg._calibrate.prices import Prices, Usage
from gg._calibrate.products import add_lower_gram, mirror, times, transposed
from gg._calibrate.rounding import Coupling, coupled_rows
from gg._calibrate.shelf import Shelf
from gg._calibrate.writing import sample
from gg._quantized import Quantized

_LOGIT_ROWS = 64
_MOST_WEIGHT = 512.0


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Matrix, record: Callable[..., None]) -> Tensor:
        context.kept = x.detach(), matrix, record
        return times(x, matrix.values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        x, matrix, record = context.kept
        del context.kept
        record(matrix, x, gradient)
        values = matrix.values
        floats = cpu.cast(values, "float32") if isinstance(values, Quantized) else values
        return times(gradient, floats.T), None, None


class Sensitivity(Source):
    """It measures the matrices that `names` has, and with `prices` what each format would cost."""

    def __init__(
        self, network: Network, names: Collection[str], shelf: Shelf, prices: Prices | None
    ) -> None:
        self._network, self._names, self._shelf, self._prices = network, names, shelf, prices
        self._grams: dict[Matrix, Tensor] = {}
        self._positions: dict[Matrix, Tensor] = defaultdict(lambda: torch.zeros(2))
        self._usages: dict[Matrix, Usage] = {}
        self._coupled = {m for layer in network.layers for m in layer.matrices if m.expert is None}
        self._tokens = 0

    def product(self, tap: Tap, matrix: Matrix, x: Tensor) -> Tensor:
        y: Tensor = _Product.apply(x, matrix, self._record)  # type: ignore[no-untyped-call]
        return y

    def _record(self, matrix: Matrix, x: Tensor, gradient: Tensor) -> None:
        if matrix.name not in self._names:
            return
        if matrix in self._coupled:
            size = coupled_rows(matrix.shape[0])
            if matrix not in self._grams:
                self._grams[matrix] = torch.zeros(matrix.shape[0] // size, size, size)
            # A few tokens have most of the gradient, and others will in another text.
            directions = torch.nn.functional.normalize(gradient, eps=1e-30)
            blocks = transposed(directions).view(-1, size, len(gradient))
            for gram, rows in zip(self._grams[matrix], blocks, strict=True):
                add_lower_gram(gram, rows)
            squares = gradient.square().sum(1)
            self._positions[matrix] += torch.stack([squares[0], squares[1:].mean()])
        if self._prices is not None or matrix is self._network.embedding:
            self._usage(matrix).add_product(x, gradient)

    def _usage(self, matrix: Matrix) -> Usage:
        if matrix not in self._usages:
            self._usages[matrix] = Usage(matrix)
        return self._usages[matrix]

    def measure(self, ids: Tensor, advance: Callable[[float], None]) -> None:
        network, shelf, self._tokens = self._network, self._shelf, ids.numel()
        step = 1 / (3 * len(network.layers) * len(ids))
        states, contexts = map(list, zip(*map(network.enter, ids), strict=True))
        for number, layer in enumerate(network.layers):
            for window, hidden in enumerate(states):
                shelf.put((self, number, window), hidden.numpy())
                states[window] = layer.run(hidden, contexts[window])
                advance(step)
            layer.release()

        random = np.random.default_rng(0)
        gradients = [self._back(network.tail, states.pop(0), each, random) for each in contexts]
        self._finish(network.tail)
        for number, layer in reversed(list(enumerate(network.layers))):
            for window, gradient in enumerate(gradients):
                hidden = torch.from_numpy(shelf.get((self, number, window)))
                shelf.discard((self, number, window))
                gradients[window] = self._back(layer, hidden, contexts[window], gradient)
                advance(2 * step)
            self._finish(layer)
        if network.embedding.name in self._names:
            for row, gradient in zip(ids, gradients, strict=True):
                self._back_to_embedding(row, gradient)
            self._embedding_factor = self._factor(network.embedding)

    def _back(
        self, block: Block, hidden: Tensor, context: Context, seed: Tensor | np.random.Generator
    ) -> Tensor:
        with torch.enable_grad(), self._network.observed_by(self):
            result = block.run(hidden.requires_grad_(), context)
        gradient = seed if isinstance(seed, Tensor) else self._draw(result.detach(), seed)
        context.backward(result, gradient)
        assert hidden.grad is not None
        return hidden.grad

    def _draw(self, result: Tensor, random: np.random.Generator) -> Tensor:
        """The gradient at the model's output."""
        if not self._network.subject.is_generative:  # The divergence is then a squared error.
            noise = torch.from_numpy(random.standard_normal(result.shape, np.float32))
            return noise / max(float(result.norm(dim=-1).mean()), 1.0)
        gradient = torch.empty_like(result)
        for first in range(0, result.shape[1], _LOGIT_ROWS):
            logits, rows = (each[0, first : first + _LOGIT_ROWS] for each in (result, gradient))
            rows.copy_(logits.softmax(-1))
            rows[torch.arange(len(rows)), sample(logits, random)] -= 1
        return gradient

    def _back_to_embedding(self, ids: Tensor, gradient: Tensor) -> None:
        network = self._network
        rows = super().look_up(network.embedding, ids[None]).requires_grad_()
        with torch.enable_grad(), network.observed_by(_GivenRows(network.embedding, rows)):
            hidden, _ = network.first_calls(ids)
        gradient = torch.autograd.grad(hidden, rows, gradient)[0][0]
        self._usage(network.embedding).add_look_up(ids, gradient)

    def _finish(self, block: Block) -> None:
        for matrix in block.matrices:
            if (grams := self._grams.pop(matrix, None)) is not None:
                for gram in grams:
                    mirror(gram)
                if grams.isfinite().all():
                    self._shelf.put((self, matrix), grams.numpy())
            if matrix in self._usages and matrix is not self._network.embedding:
                self._factor(matrix)
        block.release()

    def _factor(self, matrix: Matrix) -> Factor:
        usage = self._usages.pop(matrix)
        factor = usage.factor()
        if self._prices is not None:
            coupling = self.coupling(matrix)
            share = (coupling.remaining if coupling else 1.0) / self._tokens
            self._prices.add(matrix, usage, factor, share, 1 / self._tokens)
        return factor

    def embedding_factor(self) -> Factor:
        """For its use as an embedding and, if it is tied, as the output matrix."""
        return self._embedding_factor

    def coupling(self, matrix: Matrix) -> Coupling | None:
        key = (self, matrix)
        if key not in self._shelf:
            return None
        return Coupling(torch.from_numpy(self._shelf.get(key)), self._tokens)

    def first_token_weight(self, matrix: Matrix) -> float:
        """Attention rests on a window's first token, so its value can outweigh all the others."""
        first, others = self._positions[matrix].tolist()
        return min(first / others, _MOST_WEIGHT) if first > others > 0 else 1.0


class _GivenRows(Source):
    def __init__(self, matrix: Matrix, rows: Tensor) -> None:
        self._matrix, self._rows = matrix, rows

    def look_up(self, matrix: Matrix, ids: Tensor) -> Tensor:
        return self._rows if matrix is self._matrix else super().look_up(matrix, ids)
