"""The hidden states of one model for every window, and a way to replay a block on them."""

import functools
from collections.abc import Callable, Collection, Hashable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from gg import cpu
from gg._calibrate.context import Context
from gg._calibrate.network import Block, Matrix, Network, Source, Stop, Tap, replacing_forward
from gg._calibrate.products import times
from gg._calibrate.shelf import Shelf
from gg._calibrate.stages import Stage, stages_of


class Stream(Source):
    """With `is_rounded`, it multiplies by the blocks of each matrix that has some by now."""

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
