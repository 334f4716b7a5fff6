"""Quantise the matrices in the order that the model uses them, each knowing the errors so far.

Two streams of hidden states go through the layers: the source's, and that of the model as it is
being quantised. A matrix is rounded for the inputs that it will really get, and is aimed at what
the source gave, so that it undoes what it can of the earlier errors.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gg import cpu
from gg._calibrate.blocks import ShelvedBlocks
from gg._calibrate.context import Context
from gg._calibrate.moments import Factor, Moments, regression
from gg._calibrate.network import Block, Matrix, Network, Source, Stop, Tap, replacing_forward
from gg._calibrate.products import times
from gg._calibrate.rounding import rounded
from gg._calibrate.sensitivity import Sensitivity
from gg._calibrate.shelf import Shelf
from gg._calibrate.stages import Stage, stages_of
from gg._quantized import Quantized
from gg.checkpoint._common.messages import quoted

_PIECE_VALUES = 2**26
_EXPERT_BATCH = 256  # tokens. Each of a layer's experts holds that many before it sums them.


class _Stream(Source):
    """The hidden states of one model for every window, and a way to replay a block on them."""

    def __init__(self, network: Network, shelf: Shelf, *, is_rounded: bool) -> None:
        self._network, self._shelf, self._is_rounded = network, shelf, is_rounded
        self._contexts: list[Context] = []
        self._watched: Collection[Tap] = ()
        self._stops: Collection[Tap] = ()
        self._seen: dict[int | None, Tensor] = {}
        self._kept: set[Hashable] = set()
        self._blanks: dict[nn.Module, tuple[None, ...] | None] = {}  # what follows a part's result

    def product(self, tap: Tap, matrix: Matrix, x: Tensor) -> Tensor:
        if tap in self._watched:
            self._seen.setdefault(matrix.expert, x)
        if tap in self._stops:
            raise Stop
        if self._is_rounded and matrix.rounded is not None:
            return times(x, matrix.rounded)
        return super().product(tap, matrix, x)

    def look_up(self, matrix: Matrix, ids: Tensor) -> Tensor:
        if self._is_rounded and matrix.rounded is not None:
            return torch.from_numpy(cpu.get_rows(matrix.rounded, ids.numpy()))
        return super().look_up(matrix, ids)

    def start(self, ids: Tensor) -> None:
        with self._network.observed_by(self):
            for window, row in enumerate(ids):
                hidden, context = self._network.enter(row)
                self._shelf.put((self, window), hidden.numpy())
                self._contexts.append(context)

    def stages_of(self, block: Block) -> list[Stage]:
        return stages_of(self._network, block, self.hidden(0), self._contexts[0])

    def hidden(self, window: int, *added: nn.Module) -> Tensor:
        keys = [(self, window), *((self, window, part) for part in added)]
        return functools.reduce(Tensor.add_, (torch.from_numpy(self._shelf.get(k)) for k in keys))

    def replay(
        self,
        block: Block,
        window: int,
        finished: Collection[nn.Module],
        watched: Collection[Tap] = (),
        stops: Collection[Tap] = (),
    ) -> tuple[dict[int | None, Tensor], Tensor | None]:
        """The input of the `watched` for each expert, and the block's result if it got that far.

        The results of the `finished` parts are kept for the next replay.
        """
        self._watched, self._stops, self._seen = watched, stops, {}
        with ExitStack() as stack, suppress(Stop):
            stack.enter_context(self._network.observed_by(self))
            for part in finished:
                once = functools.partial(self._once, part, part.forward, window)
                stack.enter_context(replacing_forward(part, once))
            return self._seen, block.run(self.hidden(window), self._contexts[window])
        return self._seen, None

    def _once(
        self, part: nn.Module, forward: Callable[..., Any], window: int, *args: Any, **kwargs: Any
    ) -> Any:
        key = (self, window, part)
        if key in self._kept:
            kept, blanks = torch.from_numpy(self._shelf.get(key)), self._blanks[part]
            return kept if blanks is None else (kept, *blanks)
        result = forward(*args, **kwargs)
        is_alone = isinstance(result, Tensor)
        self._blanks[part] = None if is_alone else (None,) * (len(result) - 1)
        self._shelf.put(key, (result if is_alone else result[0]).numpy())
        self._kept.add(key)
        return result

    def move_on(self, window: int, hidden: Tensor | None, block: Block) -> None:
        assert hidden is not None
        self._shelf.put((self, window), hidden.numpy())
        for key in ((self, window, part) for part in block.parts):
            self._shelf.discard(key)
            self._kept.discard(key)


class Findings(NamedTuple):
    """Each by the name of a tensor. A matrix that no token went through has no blocks."""

    blocks: dict[str, ShelvedBlocks]
    unused_experts: dict[str, list[int]]
    unused_columns: dict[str, list[int]]


class Walk:
    """It quantises the tensors that `formats` has."""

    def __init__(
        self,
        network: Network,
        formats: Mapping[str, str],
        sensitivity: Sensitivity,
        shelf: Shelf,
    ) -> None:
        self._network, self._formats = network, formats
        self._sensitivity, self._shelf = sensitivity, shelf
        self._source = _Stream(network, shelf, is_rounded=False)
        self._quantized = _Stream(network, shelf, is_rounded=True)
        self._done: set[Matrix] = set()
        self._findings = Findings({}, {}, {})

    def run(self, ids: Tensor, advance: Callable[[float], None]) -> Findings:
        network, windows = self._network, range(len(ids))
        embedding = network.embedding
        if embedding.name in self._formats:
            self._round([embedding], self._sensitivity.embedding_factor(), None, False)
        self._source.start(ids)
        self._quantized.start(ids)
        embedding.release()
        for block in network.layers:
            self._quantize_layer(block, windows, lambda share: advance(share / len(network.layers)))
            block.release()
        for stage in self._open(self._source.stages_of(network.tail)):
            self._quantize(network.tail, stage, windows, [], stage.taps, lambda share: None)
        network.tail.release()
        return self._findings

    def _open(self, stages: list[Stage]) -> list[Stage]:
        return [stage for stage in stages if any(self._open_matrices(stage))]

    def _open_matrices(self, stage: Stage) -> Iterator[Matrix]:
        matrices = (matrix for tap in stage.taps for matrix in tap.matrices)
        return (m for m in matrices if m.name in self._formats and m not in self._done)

    def _quantize_layer(
        self, block: Block, windows: range, advance: Callable[[float], None]
    ) -> None:
        stages = self._open(self._source.stages_of(block))

        def advance_a_pass(share: float) -> None:
            advance(share / (len(stages) + 1))

        for number, stage in enumerate(stages):
            later = stages[number + 1 :]
            finished = [p for p in block.parts if all(s.part is not p for s in (stage, *later))]
            # The source goes on to the end of a part that no later stage will look into.
            stops = [tap for each in later for tap in each.taps]
            stops += stage.taps * any(each.part is stage.part for each in later)
            self._quantize(block, stage, windows, finished, stops, advance_a_pass)

        has_source_moved_on = bool(stages) and not stages[-1].is_stack
        for window in windows:
            for stream in (self._quantized, *[self._source] * (not has_source_moved_on)):
                stream.move_on(window, stream.replay(block, window, block.parts)[1], block)
            advance_a_pass(1 / len(windows))

    def _quantize(
        self,
        block: Block,
        stage: Stage,
        windows: range,
        finished: list[nn.Module],
        source_stops: list[Tap],
        advance: Callable[[float], None],
    ) -> None:
        matrices = list(self._open_matrices(stage))
        weight = max(map(self._sensitivity.first_token_weight, matrices))
        options: Any = {"batch": _EXPERT_BATCH} if stage.is_stack else {"first_weight": weight}
        moments: dict[int | None, Moments] = defaultdict(
            lambda: Moments(matrices[0].shape[1], **options)
        )
        for window in windows:
            stops = () if stage.is_stack else stage.taps
            inputs, _ = self._quantized.replay(block, window, finished, stage.taps, stops)
            for expert, x in inputs.items():
                if expert is None:
                    drift = self._drift(block, stage, window, x, source_stops)
                    moments[None].add(x, drift)
                else:  # The streams may choose other experts, so there is no drift to compare.
                    moments[expert].add(x)
            advance(1 / len(windows))
        for name, expert in dict.fromkeys((matrix.name, matrix.expert) for matrix in matrices):
            if expert is not None and expert not in moments:
                self._findings.unused_experts.setdefault(name, []).append(expert)
        for expert in list(moments):
            own = moments.pop(expert)
            factor = Factor(matrices[0].name, own.total(), own.tokens)
            same = [matrix for matrix in matrices if matrix.expert == expert]
            self._round(same, factor, regression(own, factor), stage.added_after is not None)

    def _drift(
        self, block: Block, stage: Stage, window: int, x: Tensor, stops: list[Tap]
    ) -> Tensor:
        """What the input lacks of the source's, or what the sum that the product joins would."""
        inputs, result = self._source.replay(block, window, block.parts, stage.taps, stops)
        drift = inputs[None] - x
        if (added := stage.added_after) is not None:
            drift = times(drift, stage.taps[0].matrices[0].values)
            before = self._source.hidden(window, *added) - self._quantized.hidden(window, *added)
            drift += before.view_as(drift)
        if result is not None:
            self._source.move_on(window, result, block)
        return drift

    def _round(
        self, matrices: list[Matrix], factor: Factor, fit: Tensor | None, is_of_outputs: bool
    ) -> None:
        for matrix in matrices:
            format, (rows, columns) = self._formats[matrix.name], matrix.shape
            coupling = self._sensitivity.coupling(matrix)
            step, pieces = rows if coupling else max(1, _PIECE_VALUES // columns), []
            for piece in (slice(first, first + step) for first in range(0, rows, step)):
                target = matrix.floats(piece)
                if fit is not None:
                    target += fit[piece] if is_of_outputs else times(target, fit.T)
                try:
                    pieces.append(rounded(target, format, factor, coupling).data)
                except OverflowError:
                    raise OverflowError(
                        f"tensor {quoted(matrix.name)} holds a value that no scale of {format} "
                        "reaches. Leave the tensor as it is with --keep (keep= in Python)"
                    ) from None
            blocks = Quantized(np.concatenate(pieces), format)
            shelved = self._findings.blocks.setdefault(matrix.name, ShelvedBlocks(self._shelf))
            shelved.put(matrix.first, blocks.data)
            self._done.add(matrix)
            matrix.rounded = cpu.pack(blocks, compute="int8")
            if factor.unused_columns and matrix.expert is None:
                self._findings.unused_columns[matrix.name] = factor.unused_columns
