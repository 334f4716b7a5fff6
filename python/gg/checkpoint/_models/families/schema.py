"""What a family of models is made of. One description serves to write a GGUF and to load one."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._models.families.layouts import PLAIN, Layout, Order
from gg.checkpoint._models.settings import Fixed, Settings
from gg.checkpoint._sources.rearranged import Picks

Task = Literal["generates", "embeds", "scores"]
Values = dict[str, Any]
Axis = tuple[str | int, ...]  # the product of these settings and numbers


class Key(NamedTuple):
    """A setting of config.json that a GGUF holds too."""

    read: Callable[[Settings, str, Any], Any]  # Settings.count, size, number or flag
    # Its names there, after the architecture's. All get the same value. None if a Rule writes it.
    gguf: tuple[str, ...]
    # What both libraries take when it is absent: a value, or a function of the keys before it.
    default: Any = None
    most: int | None = None

    def value(self, given: Settings, name: str, earlier: Mapping[str, Any]) -> Any:
        default = self.default(earlier) if callable(self.default) else self.default
        value = self.read(given, name, default)
        if self.most is not None and value > self.most:
            raise FormatError(f"{name} is {value:,}, and the limit is {self.most:,}")
        return value


class Rule(NamedTuple):
    """Settings that a GGUF holds in another form, or that llama.cpp takes for granted."""

    write: Callable[[Settings], Values]  # the file's keys. It refuses what they can't say
    # The way back, from the keys and the settings so far. The key "tensors" has the file's names.
    read: Callable[[Settings, Settings], Values]
    gguf: tuple[str, ...] = ()  # the keys that it reads


class Rotary(NamedTuple):
    types: tuple[str, ...]  # the rope_types that llama.cpp computes for the family
    theta: float = 10000.0  # transformers' default
    share: float | None = None  # its default partial_rotary_factor, if the family follows one
    local_theta: float | None = None  # its default for sliding layers, if they have their own rope
    head: str = "head_dim"  # the setting with the size of a head
    truncates: bool = True  # False if its published models have a yarn that llama.cpp only nears


class Wrapper(NamedTuple):
    """A multimodal model that has the family's as its text_config."""

    model_type: str
    class_prefix: str
    is_tied: bool  # transformers' default


class Part(NamedTuple):
    """One tensor of the GGUF. Several may be cut from one of transformers' by their layouts."""

    name: str  # in transformers
    gguf: str
    shape: tuple[Axis, ...]  # in GGUF
    layout: Layout = PLAIN
    switch: str | None = None  # a flag of transformers' that adds it. The GGUF has no key for it
    when: str | None = None  # a setting of its layer, without which there is no such tensor
    each: str | None = None  # its name where a folder stores each expert apart, with {} for which


class Place:
    """A part in one model: its full names and its sizes."""

    def __init__(
        self, family: "Family", part: Part, settings: Settings, layer: int | None = None
    ) -> None:
        self._family = family
        self.part, self.settings, self.layer = part, settings, layer
        self.name, self.gguf, self.transposed = part.name, part.gguf, part.layout.transposed
        self.shape = tuple(
            math.prod(n if isinstance(n, int) else settings.count(n) for n in axis)
            for axis in part.shape
        )

    @property
    def is_bias(self) -> bool:
        """Both libraries take a missing one for zeros."""
        return self.name.endswith(".bias")

    @cached_property
    def rows(self) -> Picks | None:
        """For each of the GGUF's rows, which of transformers' it is, once that is transposed."""
        return self._picks(self.part.layout.rows, -2)

    @cached_property
    def columns(self) -> Picks | None:
        return self._picks(self.part.layout.columns, -1)

    def _picks(self, order: Order | None, axis: int) -> Picks | None:
        return order.picks(self.shape[axis], self.settings) if order else None

    @property
    def whole_shape(self) -> tuple[int, ...]:
        """That of the tensor from which the rows and columns are picked."""
        shape = list(self.shape)
        for axis, order in ((-2, self.part.layout.rows), (-1, self.part.layout.columns)):
            if order:
                shape[axis] = order.length(shape[axis], self.settings)
        return tuple(shape)

    @property
    def own_shape(self) -> tuple[int, ...]:
        """In transformers."""
        shape = self.whole_shape
        if self.part.layout.is_filter:
            return (shape[0], 1, shape[1])
        return (*shape[:-2], shape[-1], shape[-2]) if self.transposed else shape

    def check_shape(self, name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
        if shape != expected:
            axes = " by ".join(
                " * ".join(self._family.explained(str(n)) for n in axis) for axis in self.part.shape
            )
            raise FormatError(
                f"tensor {quoted(name)} has the shape {list(shape)}, but the model's settings "
                f"make it {list(expected)}: {axes}"
            )

    def to_gguf(self, own: NDArray[Any]) -> NDArray[Any]:
        """The GGUF's values, from the array that transformers has."""
        values, recoding = self._whole(own)[self._index()], self.part.layout.recoding
        return recoding.to_gguf(values) if recoding else values

    def put(self, values: NDArray[Any], own: NDArray[Any]) -> None:
        """The way back: write the GGUF's values into the array that transformers has."""
        recoding = self.part.layout.recoding
        self._whole(own)[self._index()] = recoding.back(values) if recoding else values

    def _whole(self, own: NDArray[Any]) -> NDArray[Any]:
        if self.part.layout.is_filter:
            return own[:, 0]
        return own.swapaxes(-1, -2) if self.transposed else own

    def _index(self) -> tuple[Any, ...]:
        if self.rows is None:
            return (...,) if self.columns is None else (..., self.columns)
        if self.columns is None:
            return (..., self.rows, slice(None))
        return (..., *np.ix_(self.rows, self.columns))


class Family(NamedTuple):
    """Every setting that transformers reads is in `keys`, `fixed`, `inert`, or a part's switch."""

    model_type: str  # in transformers
    architecture: str  # in GGUF
    class_prefix: str  # of transformers' classes, such as "Llama" of LlamaForCausalLM
    heads: Mapping[str, Task]  # the rest of their names. The first for each task is what gg loads
    keys: Mapping[str, Key]
    fixed: Fixed
    inert: Set[str]  # settings that change no result, or that `checks` and `rules` answer for
    # Each refuses what llama.cpp can't compute, or returns a warning of what it does otherwise.
    checks: tuple[Callable[[Settings], str | None], ...]
    defaults: Mapping[str, Any]  # transformers' own, for keys that a config.json may lack

    trunk: str  # the prefix that transformers' bare model lacks in the names of its tensors
    embedding: Part
    layer_names: tuple[str, str]  # in transformers and in GGUF, with {} for the layer's number
    layer: tuple[Part, ...]
    others: tuple[Part, ...]  # outside the layers
    output: Part | None  # absent from a file where it is tied to the embedding

    rotary: Rotary | None = None
    rules: tuple[Rule, ...] = ()
    aliases: Mapping[str, str] = {}  # other names of settings, which win over those in `keys`
    # Settings that follow from the rest, for shapes and conditions: the model's, and a layer's.
    derive: Callable[[Settings], Values] = lambda config: {}
    of_layer: Callable[[Settings, int], Values] = lambda config, number: {}
    notes: Mapping[str, str] = {}  # for messages, what else such a setting follows from
    renames: tuple[tuple[str, str], ...] = ()  # patterns in stored names, and what they stand for
    unused: Mapping[str, str] = {}  # patterns of tensors that are left out, each with the reason
    # Whether a file may hold a tensor that llama.cpp loads, but never reads.
    is_unread: Callable[[str, Settings], bool] = lambda name, config: False
    needs_biases: bool = False  # llama.cpp loads no file that lacks one
    wrapper: Wrapper | None = None
    # Among families of one architecture, whether a file with these keys is of this one.
    claims: Callable[[Settings], bool] = lambda keys: True

    tokenizer_class: str | None = None  # what AutoTokenizer takes if the files name none
    forces_tokenizer_class: bool = False  # or even if they do

    @property
    def switches(self) -> set[str]:
        return {part.switch for part in (*self.layer, *self.others) if part.switch}

    def class_name(self, task: Task) -> str:
        return self.class_prefix + next(head for head in self.heads if self.heads[head] == task)

    def own_name(self, stored: str) -> str:
        """A tensor's name in the text model, from that in a wrapper or an older checkpoint."""
        for pattern, replacement in self.renames:
            stored = re.sub(pattern, replacement, stored, count=1)
        return stored

    def explained(self, setting: str) -> str:
        others = [f"or {alias}" for alias, name in self.aliases.items() if name == setting]
        note = self.notes.get(setting, " ".join(others))
        return f"{setting} ({note})" if note else setting

    def condition_of(self, name: str) -> str | None:
        """What decides whether a model or its layer has the tensor, if not every one does."""
        parts = (*self.layer, *self.others)
        part = next((p for p in parts if p.when and f".{name}".endswith(f".{p.name}")), None)
        return f"that depends on {self.explained(part.when)}" if part and part.when else None

    def full_key(self, key: str) -> str:
        return key if key.startswith("tokenizer.") else f"{self.architecture}.{key}"

    def complete(self, values: Values, task: Task) -> list[str]:
        """Add what follows from the keys, and check it all. Returns the warnings."""
        config = Settings(values)
        values["scores"] = task == "scores"
        values |= self.derive(config)
        return [warning for check in self.checks if (warning := check(config))]

    def places(self, config: Settings) -> Iterator[Place]:
        """In the file's order, those that are switched off too. `config` is complete."""
        yield Place(self, self.embedding, config)
        for number in range(config.count("num_hidden_layers")):
            ours, theirs = (name.format(number) for name in self.layer_names)
            own = Settings({**config.values, **self.of_layer(config, number)})
            for part in self.layer:
                if part.when is None or own.get(part.when):
                    names = {"name": ours + part.name, "gguf": theirs + part.gguf}
                    each = part.each and ours + part.each
                    yield Place(self, part._replace(**names, each=each), own, number)  # type: ignore[arg-type]
        for other in (*self.others, self.output):
            if other and (other.when is None or config.get(other.when)):
                yield Place(self, other, config)


def biases(parts: tuple[Part, ...], *modules: str, switch: str | None = None) -> tuple[Part, ...]:
    """Those of the weights among `parts` whose names start with one of `modules`, or of all."""

    def bias_of(weight: str) -> str:
        return weight.removesuffix("weight") + "bias"

    return tuple(
        Part(bias_of(p.name), bias_of(p.gguf), p.shape[:1], p.layout.of_bias(), switch, p.when)
        for p in parts
        if p.name.startswith(modules or "")
    )


def only(when: str, *parts: Part) -> tuple[Part, ...]:
    return tuple(part._replace(when=when) for part in parts)


def without(keys: Mapping[str, Key], *names: str) -> dict[str, Key]:
    return {name: key for name, key in keys.items() if name not in names}
