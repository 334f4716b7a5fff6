"""What a family of models is made of. One description serves to write a GGUF and to load one."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._models.settings import Fixed, Settings
from gg.checkpoint._sources.source import Interleaved, Source


class Key(NamedTuple):
    """A setting of config.json that a GGUF holds too."""

    read: Callable[[Settings, str, Any], Any]  # Settings.count, number or flag
    gguf: tuple[str, ...]  # its names there, after the architecture's. All get the same value
    # What both libraries take when it is absent: a value, or a function of the keys before it.
    default: Any = None
    most: int | None = None

    def value(self, given: Settings, name: str, earlier: Mapping[str, Any]) -> Any:
        default = self.default(earlier) if callable(self.default) else self.default
        value = self.read(given, name, default)
        if self.most is not None and value > self.most:
            raise FormatError(f"{name} is {value:,}, and the limit is {self.most:,}")
        return value


class Layout:
    """How a GGUF's tensor is made of transformers'. This one takes a single tensor as it is."""

    def sources(self, name: str, config: Settings) -> list[str]:
        """The tensors that a part's name stands for: several, if the layout stacks them."""
        return [name]

    def written(self, tensors: Sequence[Source], config: Settings) -> Source:
        return tensors[0]

    def rows(self, count: int, config: Settings) -> NDArray[np.intp] | None:
        """For each of transformers' rows, the file's row that holds it. None if none has moved."""
        return None


class RotaryPairs(Layout):
    """transformers turns element j of a head with j + size / 2, where llama.cpp wants 2j + 1."""

    def written(self, tensors: Sequence[Source], config: Settings) -> Source:
        return Interleaved(tensors[0], config.count("head_dim"))

    def rows(self, count: int, config: Settings) -> NDArray[np.intp]:
        return np.arange(count).reshape(-1, config.count("head_dim") // 2, 2).swapaxes(1, 2).ravel()


class Part(NamedTuple):
    """One tensor of the GGUF. Several may be cut from one of transformers' by their layouts."""

    name: str  # in transformers
    gguf: str
    shape: tuple[tuple[str, ...], ...]  # in GGUF. Each axis is the product of these settings
    layout: Layout = Layout()
    switch: str | None = None  # the setting without which transformers has no such tensor

    @property
    def is_bias(self) -> bool:
        """Both libraries take a missing one for zeros."""
        return self.name.endswith(".bias")

    def check_shape(self, name: str, shape: tuple[int, ...], config: Settings) -> None:
        expected = [math.prod(map(config.count, axis)) for axis in self.shape]
        if list(shape) != expected:
            axes = " by ".join(" * ".join(axis) for axis in self.shape)
            raise FormatError(
                f"tensor {quoted(name)} has the shape {list(shape)}, but the model's settings "
                f"make it {expected}: {axes}"
            )


class Family(NamedTuple):
    """Every setting that transformers reads is in `keys`, `fixed`, `inert`, or a part's switch."""

    model_type: str  # in transformers
    architecture: str  # in GGUF
    class_prefix: str  # of transformers' classes, such as "Llama" of LlamaForCausalLM
    keys: Mapping[str, Key]
    fixed: Fixed
    inert: Set[str]  # settings that change no result, or that `checks` answer for
    checks: tuple[Callable[[Settings], None], ...]  # each refuses what llama.cpp can't compute
    defaults: Mapping[str, Any]  # transformers' own, for keys that a config.json may lack

    trunk: str  # the prefix that transformers' bare model lacks in the names of its tensors
    embedding: Part
    layer_names: tuple[str, str]  # in transformers and in GGUF, with {} for the layer's number
    layer: tuple[Part, ...]
    after_layers: tuple[Part, ...]
    output: Part  # absent where it is tied to the embedding

    rope_types: tuple[str, ...] = ()  # none, if it has no rotary embedding
    tokenizer_class: str | None = None  # what AutoTokenizer takes if the files name none
    forces_tokenizer_class: bool = False  # or even if they do

    @property
    def switches(self) -> set[str]:
        return {part.switch for part in (*self.layer, *self.after_layers) if part.switch}

    def parts(self, config: Settings) -> Iterator[Part]:
        """In the file's order, those that are switched off too."""
        yield self.embedding
        for number in range(config.count("num_hidden_layers")):
            ours, theirs = (name.format(number) for name in self.layer_names)
            for part in self.layer:
                yield part._replace(name=ours + part.name, gguf=theirs + part.gguf)
        yield from (*self.after_layers, self.output)
