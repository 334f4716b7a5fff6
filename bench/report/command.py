"""Write the tables beside the results, the guide's figures and plots, and the README's headline."""

import argparse
import sys
from pathlib import Path

from bench.harness import records
from bench.report import calibration_tables, guide, markdown, pages
from bench.report.tables import group_of, what_of
from bench.rows import scaling

ROOT = Path(__file__).parents[2]
RESULTS = "bench/results"
MARKED_PAGES = (
    "docs/reference/performance.md",
    "README.md",
    "docs/guides/search.md",
    "docs/guides/torch.md",
    "docs/guides/calibration.md",
)
# The machine that the guide is about. The full tables show every results file.
MAIN_MACHINE = "zen3"


def _sweeps(document: records.Document) -> dict[str, list[records.Result]]:
    sweeps: dict[str, list[records.Result]] = {}
    for result in pages.rows_of(document, scaling):
        if group_of(result) == "sweep" and result["timings"]:
            sweeps.setdefault(what_of(result), []).append(result)
    return sweeps


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _report(root: Path, check: bool) -> int:
    names = [MAIN_MACHINE, *sorted(path.stem for path in (root / RESULTS).glob("*.jsonl"))]
    machines = {name: records.load(root / RESULTS / f"{name}.jsonl") for name in names}
    main = machines[MAIN_MACHINE]
    sweeps = _sweeps(main)
    plots = {name: f"../plots/{name}.svg" for name in sweeps}
    texts = guide.sections(machines, main, plots)
    new = {root / page: markdown.fill(_read(root / page), texts) for page in MARKED_PAGES}
    new |= {root / RESULTS / name: text for name, text in pages.pages(machines).items()}
    stale = [path for path, text in new.items() if text != _read(path)]
    if check:
        for path in stale:
            print(f"{path} is out of date: run python -m bench report", file=sys.stderr)
        return int(bool(stale))

    from bench.report.calibration_plot import save_quality_plot
    from bench.report.plots import save_plot
    from bench.report.quantizer_plot import save_error_plot

    subtitle = "one core of {cpu}, {isa}".format(**main["machine"])
    for name, results in sweeps.items():
        save_plot(results, subtitle, root / f"docs/plots/{name}.svg")
    if "quantize-error" in main:
        save_error_plot(main["quantize-error"], root / "docs/plots/quantize-error.svg")
    if files := calibration_tables.measured(machines):
        save_quality_plot(files, root / "docs/plots/calibration.svg")
    for path in stale:
        path.write_text(new[path], encoding="utf-8")
    print(f"Wrote {len(plots)} plots and {len(stale)} pages.")
    return 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to read and write")
    parser.add_argument("--check", action="store_true", help="only say if a page is out of date")


def run(args: argparse.Namespace) -> int:
    return _report(args.root, args.check)
