"""Write the tables and plots of docs/performance.md, and the README's headline, from results."""

import argparse
import sys
from pathlib import Path

from bench import records
from bench.report import markdown
from bench.report.sections import sections
from bench.report.tables import group_of, what_of

ROOT = Path(__file__).parents[2]
PAGES = ("docs/performance.md", "README.md")
# The machine that the pages are about. Any other file beside it gets a short section.
MAIN_RESULTS = "bench/results/zen3.json"


def _sweeps(document: records.Document) -> dict[str, list[records.Result]]:
    sweeps: dict[str, list[records.Result]] = {}
    for result in document.get("rows", []):
        if group_of(result) == "sweep" and result["timings"]:
            sweeps.setdefault(what_of(result), []).append(result)
    return sweeps


def _report(root: Path, check: bool) -> int:
    main_path = root / MAIN_RESULTS
    main = records.load(main_path)
    others = [records.load(p) for p in sorted(main_path.parent.glob("*.json")) if p != main_path]
    sweeps = _sweeps(main)
    plots = {name: f"plots/{name}.svg" for name in sweeps}
    texts = sections(main, others, plots)
    old = {root / page: (root / page).read_text(encoding="utf-8") for page in PAGES}
    new = {path: markdown.fill(page, texts) for path, page in old.items()}
    stale = [path for path in old if new[path] != old[path]]
    if check:
        for path in stale:
            print(f"{path} is out of date: run python -m bench.report", file=sys.stderr)
        return int(bool(stale))

    from bench.report.plots import save_plot

    subtitle = "one core of {cpu}, {isa}".format(**main["machine"])
    for name, results in sweeps.items():
        save_plot(results, subtitle, root / "docs" / plots[name])
    for path in stale:
        path.write_text(new[path], encoding="utf-8")
    print(f"Wrote {len(plots)} plots and {len(stale)} pages.")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout to read and write")
    parser.add_argument("--check", action="store_true", help="only say if a page is out of date")
    args = parser.parse_args()
    try:
        return _report(args.root, args.check)
    except (ValueError, OSError, ImportError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
