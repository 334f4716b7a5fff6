"""A language model in float32, whose matrices can be watched and replaced."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import transformers

from bench.harness.arrays import Array
from bench.models import real_weights

HEAD = "lm_head"


class FloatModel:
    def __init__(self, repository: str) -> None:
        folder = real_weights.model_file(repository).parent
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        self._network: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32
        )
        self._layers = {
            name: module
            for name, module in self._network.named_modules()
            if type(module).__name__ in ("Linear", "Conv1D")
        }
        self.matrices = {name: self._weight(name).numpy().copy() for name in self._layers}
        for name, layer in self._layers.items():
            layer.forward = partial(self._product, name)

    def _weight(self, name: str) -> Any:
        """As (outputs, inputs), which is how a GGUF file holds it."""
        layer = self._layers[name]
        return layer.weight.data.T if type(layer).__name__ == "Conv1D" else layer.weight.data

    def _product(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """Through NumPy, since torch's float32 products are several times slower on AMD's CPUs."""
        y = torch.from_numpy(x.flatten(0, -2).numpy() @ self._weight(name).numpy().T)
        bias = self._layers[name].bias
        return (y if bias is None else y.add_(bias)).view(*x.shape[:-1], -1)

    def load(self, name: str, matrix: Array) -> None:
        self._weight(name).copy_(torch.from_numpy(matrix))

    def states(self, context: Array) -> Any:
        """What the last matrix is given, for one row of token ids."""
        ids = torch.from_numpy(context)[None]
        return self._network.base_model(ids, use_cache=False).last_hidden_state[0]

    def log_probabilities(self, states: torch.Tensor) -> torch.Tensor:
        return self._product(HEAD, states).log_softmax(-1)

    def mean_over_inputs(
        self, statistic: Callable[[Array], Array], contexts: Array, names: Iterable[str]
    ) -> dict[str, Array]:
        """For each named matrix, the mean of a statistic of each context's inputs to it."""
        sums: dict[str, Any] = dict.fromkeys(names, 0)

        def record(name: str, _: object, inputs: tuple[torch.Tensor]) -> None:
            sums[name] += statistic(inputs[0].flatten(0, -2).numpy())

        hooks = [self._layers[n].register_forward_pre_hook(partial(record, n)) for n in sums]
        for context in contexts:
            states = self.states(context)
            if HEAD in sums:
                record(HEAD, None, (states,))
        for hook in hooks:
            hook.remove()
        return {name: total / len(contexts) for name, total in sums.items()}


def divergence(reference: torch.Tensor, other: torch.Tensor) -> float:
    """The mean KL divergence, from log-probabilities."""
    return float((reference.exp() * (reference - other)).sum(-1).mean())
