"""Make a file's costly pieces on several threads, a little ahead of the one that writes them.

Each thread takes a piece all the way from the read to its error. Were only the kernels threaded,
the steps between them would soon be most of the time.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial

import gg
from gg.checkpoint._convert.pieces import Piece, float_piece, is_costly, quantized_piece, spans_of
from gg.checkpoint._convert.plan import TensorMove
from gg.checkpoint._sources.source import Memo, Reader, Span

# Each takes a few MiB, and more would only wait for the disk and the GIL.
_MOST_WORKERS = 16
_PIECES_AHEAD_EACH = 3


class Workers(ExitStack):
    """`pieces` has those of all the costly moves. An error comes up in its piece's turn."""

    def __init__(self, moves: Iterable[TensorMove], overflow: str, needs_finite: bool) -> None:
        super().__init__()
        self._overflow, self._needs_finite = overflow, needs_finite
        self._memo, self._own = Memo(), threading.local()
        self._readers = self.enter_context(ExitStack())  # closed after the threads have ended
        self.pieces = self._in_order(
            partial(self._piece, move, span)
            for move in filter(is_costly, moves)
            for span in spans_of(move)
        )

    def _piece(self, move: TensorMove, span: Span) -> Piece:
        if not hasattr(self._own, "readers"):
            readers = Reader(self._overflow, self._memo), Reader()
            self._own.readers = [self._readers.enter_context(reader) for reader in readers]
        reader, other = self._own.readers
        if move.is_quantized:
            return quantized_piece(move, span, reader, other)
        return float_piece(move, span, reader, self._needs_finite)

    def _in_order(self, jobs: Iterator[Callable[[], Piece]]) -> Iterator[Piece]:
        count = min(gg.cpu.num_threads(), _MOST_WORKERS)
        pending: deque[Callable[[], Piece]] = deque()
        if count > 1:
            from concurrent.futures import ThreadPoolExecutor  # a plain cast starts sooner without

            pool = ThreadPoolExecutor(count, "gg-convert", gg.cpu._work_alone)
            self.callback(pool.shutdown, cancel_futures=True)
            for job in jobs:
                try:
                    pending.append(pool.submit(job).result)
                except RuntimeError:  # the system refuses a thread, so this one does the rest
                    pending.append(job)
                    break
                if len(pending) > _PIECES_AHEAD_EACH * count:
                    yield pending.popleft()()
        while pending:
            yield pending.popleft()()
        for job in jobs:
            yield job()
