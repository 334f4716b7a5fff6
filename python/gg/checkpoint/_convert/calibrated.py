"""A conversion's side of calibration: what to calibrate, the room for it, and what to report."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

from gg._calibrate.budget import Option, cheapest
from gg._calibrate.calibration import Calibration
from gg._calibrate.shelf import Shelf
from gg._calibrate.subject import Subject
from gg._calibrate.walk import Findings
from gg.checkpoint._common.messages import bad_file, counted, some_of
from gg.checkpoint._common.text_files import read_texts
from gg.checkpoint._convert.pieces import check_finite
from gg.checkpoint._convert.plan import Plan, TensorMove
from gg.checkpoint._convert.report import CalibrationReport, Choice
from gg.checkpoint._convert.request import FORMATS
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME


class Calibrator:
    """Making one checks all that can be checked without running the model."""

    def __init__(self, plan: Plan) -> None:
        self._request = request = plan.request
        self._moves = {move.target.name: move for move in plan.moves}
        if not any(move.is_quantized for move in plan.moves):
            raise bad_file(
                request.source, "no tensor gets new blocks, so there is none to calibrate"
            )
        self._sizes = {name: _sizes(self._moves[name]) for name in plan.open_to_bits}
        self._budget = self._room(request.bits) if request.bits else 0
        sources = {name: move.source for name, move in self._moves.items()}
        self._calibration = Calibration(
            Subject(request.source, plan.model_metadata, sources),
            read_texts(request.text),
            is_priced=bool(self._sizes),
        )
        self.tokens, self.memory_bytes = self._calibration.tokens, self._calibration.memory_bytes
        self._choices: list[Choice] = []
        self._findings: Findings | None = None

    def _room(self, bits: float) -> int:
        """The bytes that are left for the tensors whose type is open."""
        targets = [move.target for move in self._moves.values()]
        values = sum(target.size for target in targets)
        fixed = sum(target.nbytes for target in targets if target.name not in self._sizes)
        least = fixed + sum(min(sizes.values()) for sizes in self._sizes.values())
        if 8 * least > bits * values:
            fewest = math.ceil(800 * least / values) / 100
            raise ValueError(
                f"bits is {bits:g}, but this model takes at least {fewest} bits per value, "
                "with the smallest format that fits each tensor's rows. Give more"
            )
        return max(least, int(bits * values / 8)) - fixed

    def open_shelf(self, folder: Path | None) -> Shelf:
        self._shelf = Shelf(folder)
        return self._shelf

    def choose(self, advance: Callable[[float], None]) -> dict[str, str]:
        """Measure the model. Returns the types that `bits` leaves open."""
        for move in self._moves.values():
            check_finite(move)
        quantized = (name for name, move in self._moves.items() if move.is_quantized)
        choices = {name: list(self._sizes.get(name, ())) for name in quantized}
        prices = self._calibration.measure(choices, self._shelf, advance)
        options = {name: _options(sizes, prices.get(name)) for name, sizes in self._sizes.items()}
        self._settle_unmeasured(options, [name for name in options if name not in prices])
        chosen = cheapest(options, self._budget)
        self._choices = [
            Choice(name=name, type=type, divergences=_finite(prices.get(name, {})))
            for name, type in chosen.items()
        ]
        return chosen

    def _settle_unmeasured(self, options: dict[str, dict[str, Option]], names: list[str]) -> None:
        """Each gets about its share of the room, since nothing says that it needs less."""
        least = {name: min(sizes.values()) for name, sizes in self._sizes.items()}
        for name in names:
            share, sizes = self._budget * least[name] // sum(least.values()), self._sizes[name]
            type = max((type for type in sizes if sizes[type] <= share), key=sizes.__getitem__)
            options[name] = {type: options[name][type]}

    def quantize(self, plan: Plan, advance: Callable[[float], None]) -> None:
        """Give the plan's moves their blocks."""
        formats = {m.target.name: m.target.type.name for m in plan.moves if m.is_quantized}
        self._findings = findings = self._calibration.quantize(formats, advance)
        for file in plan.tensor_files.values():
            file.moves[:] = [
                m._replace(blocks=findings.blocks.get(m.target.name)) for m in file.moves
            ]
        self._skipped = [name for name in formats if name not in findings.blocks]

    def report(self, warnings: list[str]) -> CalibrationReport:
        experts, columns, skipped = dict[str, list[int]](), dict[str, list[int]](), list[str]()
        if self._findings:
            _, experts, columns = self._findings
            skipped = self._skipped
        for found, noun, cause in (
            (experts, "expert's weight", "no token chose the expert"),
            (columns, "column", "its input was always zero"),
        ):
            if found:
                count = counted(sum(map(len, found.values())), noun)
                warnings.append(f"{count} not calibrated, since {cause}: in {some_of(list(found))}")
        if skipped:
            warnings.append(
                f"not calibrated, since nothing was multiplied by it: {some_of(skipped)}"
            )
        return CalibrationReport(
            text="given" if self._request.text else "own",
            tokens=self.tokens,
            bits=self._request.bits,
            choices=self._choices,
            uncalibrated_tensors=skipped,
            unused_experts=experts,
            unused_columns=columns,
        )


def _finite(prices: Mapping[str, float]) -> dict[str, float]:
    return {type: price for type, price in prices.items() if math.isfinite(price)}


def _sizes(move: TensorMove) -> dict[str, int]:
    types = (TYPES_BY_NAME[name] for name in FORMATS)
    fitting = (type for type in types if move.source.row_length % type.block_values == 0)
    return {type.name: type.bytes_of(move.target.size) for type in fitting}


def _options(sizes: Mapping[str, int], prices: Mapping[str, float] | None) -> dict[str, Option]:
    return {type: Option(size, prices[type] if prices else 0.0) for type, size in sizes.items()}
