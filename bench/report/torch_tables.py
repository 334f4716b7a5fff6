"""The tables of docs/guides/torch.md, from the machines that have run `python -m bench torch`."""

from collections.abc import Callable

from bench.harness.records import Result, rate, ratio
from bench.report import markdown, tables
from bench.report.pages import NOT_MEASURED, Machines, hardware
from gg._timing import format_figure

_ONE_THREAD = "1 thread"


def _against_torch(result: Result, name: str) -> list[str]:
    speed = ratio(result, "torch").median / ratio(result, name).median
    return [f"{format_figure(speed)}×", f"{result['timings'][name]['error']:.2g}"]


def _formats(results: list[Result]) -> str:
    (result,) = (each for each in results if tables.size_of(each) == _ONE_THREAD)
    rows = [
        [f"`{timing['code'].partition(' ')[2] or 'Q8_0'}`", *_against_torch(result, name)]
        for name, timing in result["timings"].items()
        if name != "torch"
    ]
    rows.sort(key=lambda row: float(row[2]))
    return markdown.table(["`format`", "speed", "error"], rows)


def _models(results: list[Result]) -> str:
    rows = [
        [tables.what_of(result), name, *_against_torch(result, name)]
        for result in results
        if tables.size_of(result) == _ONE_THREAD
        for name in result["timings"]
        if name != "torch"
    ]
    names = list(dict.fromkeys(row[1] for row in rows))
    cells = {(work, name): f"{speed} ({error})" for work, name, speed, error in rows}
    works = dict.fromkeys(row[0] for row in rows)
    grid = [[work, *(cells.get((work, name), "") for name in names)] for work in works]
    return markdown.table(["speed (error)", *names], grid)


def _files(results: list[Result]) -> str:
    names = ["gg", "llama.cpp", "transformers"]
    rows = [
        [
            tables.what_of(result),
            tables.size_of(result),
            *(format_figure(rate(result, n)) if n in result["timings"] else "" for n in names),
        ]
        for result in results
    ]
    return markdown.table(["tokens/s", "", *names], rows, text_columns=2)


def sections(machines: Machines) -> dict[str, str]:
    def section(group: str, render: Callable[[list[Result]], str], *, once: bool = True) -> str:
        """With `once`, each row comes from the first machine that has it."""
        parts, shown = [], set[str]()
        for document in machines.values():
            if results := [each for each in document.get(group, []) if each["id"] not in shown]:
                parts.append(f"{render(results)}\n\nOn {hardware(document)}.")
                shown |= {each["id"] for each in results if once}
        return "\n\n".join(parts) or NOT_MEASURED

    return {
        "torch-formats": section("torch-formats", _formats),
        "torch-models": section("torch-Q8_0", _models, once=False),
        "torch-files": section("torch-gguf", _files),
    }
