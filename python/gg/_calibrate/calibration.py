"""A calibration from start to end: the text, the pass backwards, the choice of types, the walk."""

import gc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from gg._calibrate import memory, writing
from gg._calibrate.network import Network
from gg._calibrate.prices import Prices
from gg._calibrate.running import running
from gg._calibrate.sensitivity import Sensitivity
from gg._calibrate.shelf import Shelf
from gg._calibrate.subject import Subject
from gg._calibrate.text import Ids, read_windows, window_of
from gg._calibrate.walk import Findings, Walk
from gg.checkpoint._common.messages import StrPath, bad_file
from gg.torch._accelerate import adopt_blocks

_SEED = 0
_OWN_TOKENS, _MOST_GIVEN_TOKENS = 24_576, 131_072
_MEASURED_TOKENS, _PRICED_TOKENS = 4096, 8192
# The time of a token in each step, for the progress bar.
_WRITING, _MEASURING, _WALKING = 1.0, 4.5, 3.0


class Calibration:
    """Making one reads the text, but runs nothing. `measure` comes first, and then `quantize`."""

    def __init__(
        self, subject: Subject, texts: Sequence[tuple[StrPath, str]], *, is_priced: bool
    ) -> None:
        self._subject, config = subject, subject.config
        window = window_of(config)
        self._given: Ids | None = None
        if texts:
            self._given = read_windows(texts, subject.tokenizer, config, _MOST_GIVEN_TOKENS)
        elif not subject.is_generative:
            raise bad_file(
                subject.path,
                "the model writes no text to calibrate it on. Give some with --text (text= in "
                "Python)",
            )
        self._windows = max(1, _OWN_TOKENS // window) if self._given is None else len(self._given)
        measured = _PRICED_TOKENS if is_priced else _MEASURED_TOKENS
        self._measured = min(self._windows, math.ceil(measured / window))
        self.tokens = self._windows * window
        self.memory_bytes = memory.estimate(subject, writes=not texts, is_priced=is_priced)
        self._times = (
            _WRITING * self._windows * (not texts),
            _MEASURING * self._measured,
            _WALKING * self._windows,
        )

    @contextmanager
    def _step(
        self, number: int, advance: Callable[[float], None]
    ) -> Iterator[Callable[[float], None]]:
        with running():
            yield lambda share: advance(share * self._times[number] / sum(self._times))

    def measure(
        self, choices: Mapping[str, Sequence[str]], shelf: Shelf, advance: Callable[[float], None]
    ) -> Mapping[str, Mapping[str, float]]:
        """`choices` has the tensors to quantise. It returns the prices of the formats it lists."""
        subject, ids = self._subject, self._given
        if ids is None:
            with self._step(0, advance) as step:
                model = subject.model("Q8_0")
                ids = writing.write(model, subject.tokenizer, self._windows, _SEED, step)
                del model
                gc.collect()  # Its parts refer to each other.
        self._ids, self._shelf = torch.from_numpy(ids), shelf
        prices = Prices(choices)
        with self._step(1, advance) as step:
            self._network = Network(subject, self._ids[0], shelf)
            is_priced = any(choices.values())
            self._sensitivity = Sensitivity(
                self._network, choices, shelf, prices if is_priced else None
            )
            spread = np.arange(self._measured) * self._windows // self._measured
            self._sensitivity.measure(self._ids[spread], step)
        return prices.table

    def quantize(self, formats: Mapping[str, str], advance: Callable[[float], None]) -> Findings:
        with self._step(2, advance) as step:
            adopt_blocks(self._network.model, set())  # gg's attention, which has no gradient
            walk = Walk(self._network, formats, self._sensitivity, self._shelf)
            return walk.run(self._ids, step)
