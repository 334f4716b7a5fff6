"""Write tensors to a file a piece at a time, and add up what they lose on the way."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gg.checkpoint._convert.pieces import (
    PIECE_VALUES,
    Loss,
    Piece,
    float_piece,
    is_costly,
    spans_of,
)
from gg.checkpoint._convert.plan import TensorFilePlan, TensorMove
from gg.checkpoint._convert.report import Outcome, QuantizedTensor, TensorLoss
from gg.checkpoint._convert.workers import Workers
from gg.checkpoint._sources.source import Reader, Stored
from gg.checkpoint._write.output import file_order, write_tensor_file

_WIDEST_BYTES = 8


class TensorStream:
    """Writes the tensors of planned files, and notes what each loses.

    A NaN or an infinity in a checked tensor is an error if `needs_finite`, and else a warning.
    """

    def __init__(self, overflow: str, advance: Callable[[int], None], needs_finite: bool) -> None:
        self.outcome = Outcome([], [], [])
        self._overflow = overflow
        self._advance = advance
        self._needs_finite = needs_finite
        self._room = np.empty(PIECE_VALUES * _WIDEST_BYTES, np.uint8)

    def write(self, plan: TensorFilePlan, path: Path) -> None:
        def write_tensor(index: int, output: BinaryIO) -> None:
            move = plan.moves[index]
            if move.is_copied and isinstance(move.source, Stored) and not move.is_checked:
                self._copy(reader, move.source, output)
                return
            pieces = workers.pieces if is_costly(move) else self._cheap_pieces(reader, move)
            self._note(move, plan.label, self._write_pieces(move, pieces, output))

        moves = (plan.moves[index] for index in file_order(plan.layout))
        with (
            Reader(self._overflow) as reader,
            Workers(moves, self._overflow, self._needs_finite) as workers,
        ):
            write_tensor_file(path, plan.layout, write_tensor)

    def _copy(self, reader: Reader, source: Stored, output: BinaryIO) -> None:
        size, total = len(self._room), source.stored_bytes
        for start in range(0, total, size):
            self._advance(
                output.write(source.read_bytes(reader, start, min(size, total - start)).data)
            )

    def _cheap_pieces(self, reader: Reader, move: TensorMove) -> Iterator[Piece]:
        for span in spans_of(move):
            yield float_piece(move, span, reader, self._needs_finite, self._room)

    def _write_pieces(self, move: TensorMove, pieces: Iterator[Piece], output: BinaryIO) -> Loss:
        source, size, told, loss = move.source, move.source.size, 0, Loss()
        for span in spans_of(move):
            piece = next(pieces)
            output.write(piece.data.data)
            loss = loss.plus(piece.loss)
            done = source.stored_bytes * (source.start_of(span) + span.size) // size
            self._advance(done - told)
            told = done
        return loss

    def _note(self, move: TensorMove, label: str, loss: Loss) -> None:
        name, values = move.target.name, move.source.size
        if not loss.is_finite:
            self.outcome.not_finite.append(move.source.name)
        if move.is_quantized:
            error = math.sqrt(loss.noise / loss.signal) if loss.signal else 0.0
            self.outcome.quantized.append(
                QuantizedTensor(
                    name=name, type=move.target.type.name, values=values, relative_error=error
                )
            )
        elif not move.is_copied:
            saturated = loss.too_large if self._overflow == "saturate" else 0
            self.outcome.losses.append(
                TensorLoss(
                    name=name,
                    file=label,
                    values=values,
                    changed=loss.changed,
                    flushed=loss.flushed,
                    saturated=saturated,
                    overflowed=loss.too_large - saturated,
                    largest_error=loss.largest_error,
                )
            )
