"""Quantise the matrices in the order that the model uses them, each knowing the errors so far.

Two streams of hidden states go through the layers: the source's, and that of the model as it is
being quantised. A matrix is rounded for the inputs that it will really get, and is aimed at what
the source gave, so that it undoes what it can of the earlier errors.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from gg import cpu
from gg._calibrate.blocks import ShelvedBlocks
from gg._calibrate.moments import Factor, Moments, regression
from gg._calibrate.network import Block, Matrix, Network, Tap
from gg._calibrate.products import times
from gg._calibrate.rounding import rounded
from gg._calibrate.sensitivity import Sensitivity
from gg._calibrate.shelf import Shelf
from gg._calibrate.stages import Stage
from gg._calibrate.stream import Stream
from gg._quantized import Quantized
from gg.checkpoint._common.messages import quoted

_PIECE_VALUES = 2**26
_EXPERT_BATCH = 256  # tokens. Each of a layer's experts holds that many before it sums them.


class _Pass(NamedTuple):
    """One over the windows, to see a stage's inputs."""

    stage: Stage
    finished: list[nn.Module]  # the parts whose results in the quantised stream are final
    stops: list[Tap]  # where that stream's replay may end
    source_stops: list[Tap]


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
        self._source = Stream(network, shelf, is_rounded=False)
        self._quantized = Stream(network, shelf, is_rounded=True)
        self._done: set[Matrix] = set()
        self._findings = Findings({}, {}, {})

    def run(self, ids: Tensor, advance: Callable[[float], None]) -> Findings:
        network, self._windows = self._network, range(len(ids))
        embedding = network.embedding
        if embedding.name in self._formats:
            self._round([embedding], self._sensitivity.embedding_factor(), None, False)
        self._source.start(ids)
        self._quantized.start(ids)
        embedding.release()
        for block in network.layers:
            self._quantize_layer(block, lambda share: advance(share / len(network.layers)))
            block.release()
        for stage in filter(self._open_matrices, self._source.stages_of(network.tail)):
            self._quantize(
                network.tail, _Pass(stage, [], stage.taps, stage.taps), lambda share: None
            )
        network.tail.release()
        return self._findings

    def _open_matrices(self, stage: Stage) -> list[Matrix]:
        matrices = (matrix for tap in stage.taps for matrix in tap.matrices)
        return [m for m in matrices if m.name in self._formats and m not in self._done]

    def _passes(self, block: Block) -> Iterator[_Pass]:
        stages = self._source.stages_of(block)
        for number, stage in enumerate(stages):
            if not self._open_matrices(stage):
                continue
            earlier, rest = (
                {each.part for each in part} for part in (stages[:number], stages[number:])
            )
            later = list(filter(self._open_matrices, stages[number + 1 :]))
            # One expert's matrices all run before the next one's.
            stops = [tap for each in (stage, *later) if not each.is_stack for tap in each.taps]
            # The source goes on to the end of a part that no later stage will look into.
            source_stops = [tap for each in later for tap in each.taps]
            source_stops += stage.taps * any(each.part is stage.part for each in later)
            yield _Pass(stage, [p for p in block.parts if p in earlier - rest], stops, source_stops)

    def _quantize_layer(self, block: Block, advance: Callable[[float], None]) -> None:
        passes = list(self._passes(block))
        for each in passes:
            self._quantize(block, each, lambda share: advance(share / (len(passes) + 1)))
        has_source_moved_on = bool(passes) and not passes[-1].stage.is_stack
        for window in self._windows:
            for stream in (self._quantized, *[self._source] * (not has_source_moved_on)):
                stream.move_on(window, stream.replay(block, window, block.parts)[1], block)
        advance(1 / (len(passes) + 1))

    def _quantize(self, block: Block, plan: _Pass, advance: Callable[[float], None]) -> None:
        stage, finished, stops, source_stops = plan
        matrices = self._open_matrices(stage)
        weight = max(map(self._sensitivity.first_token_weight, matrices))
        options: Any = {"batch": _EXPERT_BATCH} if stage.is_stack else {"first_weight": weight}
        moments: dict[int | None, Moments] = defaultdict(
            lambda: Moments(matrices[0].shape[1], **options)
        )
        for window in self._windows:
            inputs, _ = self._quantized.replay(block, window, finished, stage.taps, stops)
            for expert, x in inputs.items():
                # The streams may choose other experts, so these have no drift to compare.
                drift = (
                    None if stage.is_stack else self._drift(block, stage, window, x, source_stops)
                )
                moments[expert].add(x, drift)
            advance(1 / len(self._windows))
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
