"""A transformers model that runs a layer at a time, and hands each product to an observer.

Nothing here knows an architecture. A matrix's parameter is replaced by a `Tap`, which torch calls
wherever the model would have multiplied by it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from gg import cpu
from gg._calibrate.context import Arguments, Context
from gg._calibrate.products import times
from gg._calibrate.shelf import Shelf
from gg._calibrate.subject import Subject
from gg.checkpoint._models.origins import Piece
from gg.torch._formats import Values
from gg.torch._weight import PackedWeight


class Stop(Exception):
    """Raised inside a model, to skip the rest of its work."""


class Matrix:
    """A matrix as the GGUF has it: a tensor, a run of its rows, or one expert of a stack."""

    def __init__(self, subject: Subject, piece: Piece, expert: int | None) -> None:
        self.name, self.expert, self.columns = piece.name, expert, piece.columns
        self.shape = piece.shape[-2], piece.shape[-1]
        self.first = (expert or 0) * subject.tensors[self.name].shape[-2] + (piece.first or 0)
        """Its first row, counted through the whole tensor."""
        rows = range(self.first, self.first + self.shape[0])
        self._read = functools.partial(subject.rows, self.name, rows)
        self.look_up = functools.partial(subject.look_up, self.name)
        self._values: Values | None = None
        self.rounded: cpu.Packed | None = None

    @property
    def values(self) -> Values:
        """In the source's own type. They are held until `release`."""
        if self._values is None:
            self._values = self._read()
        return self._values

    def floats(self, rows: Any = slice(None)) -> Tensor:
        return torch.from_numpy(cpu.cast(self.values[rows], "float32"))

    def release(self) -> None:
        self._values = self.rounded = None


class Observer(Protocol):
    def product(self, tap: "Tap", matrix: Matrix, x: Tensor) -> Tensor:
        """`x` is (tokens, columns)."""

    def look_up(self, matrix: Matrix, ids: Tensor) -> Tensor: ...


class Source:
    """The observer that computes what the source model does."""

    def product(self, tap: "Tap", matrix: Matrix, x: Tensor) -> Tensor:
        return times(x, matrix.values)

    def look_up(self, matrix: Matrix, ids: Tensor) -> Tensor:
        return torch.from_numpy(matrix.look_up(ids.numpy()))


class Tap:
    """Stands for a parameter. It may be several of the GGUF's tensors, or a stack of experts."""

    dtype, device = torch.float32, torch.device("cpu")

    def __init__(self, network: "Network", pieces: Sequence[Piece], shape: torch.Size) -> None:
        self._network, self.shape = network, shape
        self.is_stack = len(shape) == 3
        experts = range(shape[0]) if self.is_stack else (None,)
        self._parts = {e: [Matrix(network.subject, p, e) for p in pieces] for e in experts}
        self.matrices = [matrix for parts in self._parts.values() for matrix in parts]
        self._order = None  # of the parts' rows, joined, for each of the parameter's
        if rows := [piece.rows for piece in pieces if piece.rows is not None]:
            order = np.argsort(np.concatenate(rows))
            self._order = torch.from_numpy(order) if (np.diff(order) != 1).any() else None

    def __getitem__(self, expert: Any) -> "_Expert":
        return _Expert(self, int(expert))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        match func.__name__, args:
            case "embedding", (ids, Tap() as tap, *_):
                return tap._network.observer.look_up(tap.matrices[0], ids)
            case (("linear" | "matmul" | "__matmul__"), (Tensor() as x, weight, *rest)):
                bias = rest[0] if rest else (kwargs or {}).get("bias")
            case "addmm", (bias, Tensor() as x, weight):
                pass
            case _:
                raise ValueError(f"calibration can't follow a matrix through {func.__name__}")
        tap, expert = (weight, None) if isinstance(weight, Tap) else (weight.tap, weight.number)
        y = tap._multiply(x, expert)
        return y if bias is None else y + bias

    def _multiply(self, x: Tensor, expert: int | None) -> Tensor:
        flat, observer = x.reshape(-1, x.shape[-1]), self._network.observer
        parts = [
            observer.product(self, part, flat if part.columns is None else flat[:, part.columns])
            for part in self._parts[expert]
        ]
        y = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if self._order is not None:
            y = y.gather(1, self._order.expand_as(y))
        return y.view(*x.shape[:-1], -1)


class _Expert:
    def __init__(self, tap: Tap, number: int) -> None:
        self.tap, self.number = tap, number

    __torch_function__ = Tap.__torch_function__


class Block(NamedTuple):
    """A layer, or all that follows the last one."""

    run: Callable[[Tensor, Context], Tensor]
    taps: list[Tap]
    parts: list[nn.Module]
    """A layer's children that hold matrices."""

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for tap in self.taps for matrix in tap.matrices]

    def release(self) -> None:
        for matrix in self.matrices:
            matrix.release()


def taps_in(module: nn.Module) -> list[Tap]:
    held = (each for part in module.modules() for each in vars(part).values())
    return list(dict.fromkeys(each for each in held if isinstance(each, Tap)))


@contextmanager
def replacing_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    module.forward = forward
    try:
        yield
    finally:
        del module.forward


class Network:
    """It takes one window at a time, and all have the length of `example`."""

    def __init__(self, subject: Subject, example: Tensor, shelf: Shelf) -> None:
        self._shelf = shelf
        self.subject, self.model, self._example = subject, subject.unread_model(), example
        self.observer: Observer = Source()
        self._install_taps()
        count = self.model.config.num_hidden_layers
        lists = (each for each in self.model.modules() if isinstance(each, nn.ModuleList))
        self._layers = next(each for each in lists if len(each) == count)
        self.layers = [
            Block(
                functools.partial(self._run_layer, number),
                taps_in(layer),
                [child for child in layer.children() if taps_in(child)],
            )
            for number, layer in enumerate(self._layers)
        ]
        self.embedding = taps_in(self.model.get_input_embeddings())[0].matrices[0]
        inside = {tap for layer in self.layers for tap in layer.taps}
        self.tail = Block(self._leave, [t for t in taps_in(self.model) if t not in inside], [])
        _, self._usual = self.first_calls(example)

    def _install_taps(self) -> None:
        taps: dict[int, Tap] = {}
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        for name, pieces in self.subject.pieces.items():
            taps[id(parameters[name])] = Tap(self, pieces, parameters[name].shape)
        for name, parameter in parameters.items():
            path, _, own = name.rpartition(".")
            module = self.model.get_submodule(path)
            if id(parameter) in taps:
                del module._parameters[own]
                vars(module)[own] = taps[id(parameter)]
            elif isinstance(parameter, PackedWeight):
                setattr(module, own, nn.Parameter(parameter.decode(), requires_grad=False))

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        before, self.observer = self.observer, observer
        try:
            yield
        finally:
            self.observer = before

    def _run_with(self, ids: Tensor, stand_in: Callable[..., Tensor]) -> Any:
        with ExitStack() as stack:
            for layer in self._layers:
                stack.enter_context(replacing_forward(layer, stand_in))
            return self.model(ids[None], use_cache=False)[0]

    def first_calls(self, ids: Tensor) -> tuple[Tensor, list[Arguments]]:
        """The first layer's hidden states, and each layer's other arguments."""
        states: list[Tensor] = []
        calls: list[Arguments] = []

        def stand_in(hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            states.append(hidden)
            calls.append(dict([*enumerate(args), *kwargs.items()]))
            if len(calls) == len(self._layers):
                raise Stop
            return hidden

        with suppress(Stop):
            self._run_with(ids, stand_in)
        return states[0], calls

    def enter(self, ids: Tensor) -> tuple[Tensor, Context]:
        hidden, calls = self.first_calls(ids)
        return hidden, Context(self._shelf, self._usual, calls)

    def _run_layer(self, number: int, hidden: Tensor, context: Context) -> Tensor:
        args, kwargs = context.arguments(number)
        result: Tensor = self._layers[number](hidden, *args, **kwargs)
        return result

    def _leave(self, hidden: Tensor, context: Context) -> Tensor:
        """The logits, or an encoder's states or scores."""
        result: Tensor = self._run_with(self._example, lambda *args, **kwargs: hidden)
        return result
