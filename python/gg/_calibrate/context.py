"""What a layer is given beside the hidden states of a window.

Masks and positions are the same for every window. But some models also give each layer an input
that depends on the tokens, or a mapping through which one layer leaves tensors for later ones.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gg._calibrate.shelf import Shelf

Arguments = dict[int | str, Any]
"""By position or by name."""


class Context:
    """One window's arguments, as far as they differ from the `usual` ones of each layer."""

    def __init__(self, shelf: Shelf, usual: Sequence[Arguments], own: Sequence[Arguments]) -> None:
        self._shelf, self._usual = shelf, usual
        self._lengths: dict[Hashable, int] = {}
        self._read: list[tuple[Hashable, Tensor]] = []
        self._written: list[tuple[Hashable, Tensor]] = []
        self._gradients: dict[Hashable, Tensor] = {}
        for layer, arguments in enumerate(own):
            for name, value in arguments.items():
                if isinstance(value, Tensor) and not torch.equal(value, usual[layer][name]):
                    shelf.put((self, layer, name), value.detach().numpy())

    def arguments(self, layer: int) -> tuple[list[Any], dict[str, Any]]:
        given = dict(self._usual[layer])
        for name, value in given.items():
            if (self, layer, name) in self._shelf:
                given[name] = torch.from_numpy(self._shelf.get((self, layer, name)))
            elif isinstance(value, Mapping):
                given[name] = self
        by_name = {name: value for name, value in given.items() if isinstance(name, str)}
        return [value for name, value in given.items() if isinstance(name, int)], by_name

    def __setitem__(self, name: Hashable, tensors: tuple[Tensor, ...]) -> None:
        self._lengths[name] = len(tensors)
        for number, tensor in enumerate(tensors):
            self._shelf.put((self, name, number), tensor.detach().numpy())
            if tensor.requires_grad:
                self._written.append(((self, name, number), tensor))

    def __getitem__(self, name: Hashable) -> tuple[Tensor, ...]:
        keys = [(self, name, number) for number in range(self._lengths[name])]
        tensors = tuple(torch.from_numpy(self._shelf.get(key)) for key in keys)
        if torch.is_grad_enabled():
            self._read += zip(keys, map(Tensor.requires_grad_, tensors), strict=True)
        return tensors

    def backward(self, result: Tensor, gradient: Tensor) -> None:
        """From a layer's result, and from what it left for the layers after it."""
        left = [(t, self._gradients.pop(key)) for key, t in self._written if key in self._gradients]
        tensors, gradients = zip((result, gradient), *left, strict=True)
        torch.autograd.backward(tensors, gradients)
        for key, tensor in self._read:
            if tensor.grad is not None:
                self._gradients[key] = self._gradients.get(key, 0) + tensor.grad
        self._read, self._written = [], []
