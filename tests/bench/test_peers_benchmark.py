"""The benchmark's checks, verdicts and files. Nothing here depends on a speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gg.cpu
from bench import arrays, libraries, problems, records
from bench.contest import Row, Target
from bench.report import markdown, sections
from bench.report.__main__ import MAIN_RESULTS
from bench.rows import all_rows
from bench.runner import WRONG, run_row

ROOT = Path(__file__).parents[2]


def python_m(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


def gelu_row(*peers):
    problem = problems.activation("gelu", arrays.uniform(256))
    return Row("activation/gelu/256", lambda: problems.race(problem, *peers), [Target(1.8)])


def made_up_result(least, against=None, **ratios):
    timings = {
        name: {
            "role": {"gg": "ours", "memcpy": "reference"}.get(name, "peer"),
            "seconds": ratio,
            "work": 1e9,
            "ratio": [ratio] * 3,
        }
        for name, ratio in {"gg": 1, **ratios}.items()
    }
    targets = [(least, against)]
    return {"id": "cast/a-to-b/1K", "unit": "GB/s", "rounds": 1, "missing": {}} | {
        "targets": targets,
        "timings": timings,
    }


def test_row_ids_are_unique():
    ids = [row.id for row in all_rows()]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("kernel", [gg.cpu.gelu_erf, lambda x, out: out], ids=["near", "idle"])
def test_a_wrong_result_is_not_timed(kernel, monkeypatch):
    row = gelu_row("numpy")
    assert set(run_row(row, rounds=1)["timings"]) == {"gg", "NumPy"}
    monkeypatch.setattr(gg.cpu, "gelu", kernel)
    result = run_row(row, rounds=1)
    assert result["timings"] == {}
    assert result["missing"]["gg"].startswith(WRONG)


def test_a_missing_peer_is_shown_and_meets_no_target(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(libraries, "_imported", libraries._imported.__wrapped__)
    result = run_row(gelu_row("onnxruntime"), rounds=1)
    assert "pip install" in result["missing"]["ONNX Runtime"]
    assert [verdict.outcome for verdict in records.verdicts(result)] == ["no peer"]


@pytest.mark.parametrize(
    ("least", "against", "torch", "outcome"),
    [
        (1.5, None, 1.5, "met"),
        (1.5, None, 1.49, "missed"),
        (1.0, None, 0.98, "tie"),
        (1.0, None, 0.96, "missed"),
        (25, "NumPy", 0.5, "met"),
    ],
)
def test_verdicts(least, against, torch, outcome):
    result = made_up_result(least, against, NumPy=30, torch=torch, memcpy=0.1)
    (verdict,) = records.verdicts(result)
    assert (verdict.against, verdict.outcome) == (against or "torch", outcome)


def test_a_lost_row_is_published_even_if_its_target_is_met():
    result = made_up_result(25, "NumPy", NumPy=30, torch=0.5)
    texts = sections.sections({"machine": records.this_machine(), "rows": [result]}, [], {})
    assert "| `cast/a-to-b/1K` | torch | 0.500×" in texts["losses"]
    assert "| a → b | 1K | 1.00 | 0.0333 | 2.00 |" in texts["cast"]


def test_fill_replaces_only_between_markers():
    page = "a <!-- bench:x -->old<!-- /bench:x --> b"
    assert markdown.fill(page, {"x": "new"}) == "a <!-- bench:x -->\n\nnew\n\n<!-- /bench:x --> b"
    with pytest.raises(ValueError, match="has no"):
        markdown.fill("<!-- bench:x --> the rest of the page", {"x": "new"})


def test_the_page_has_a_place_for_every_section():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    texts = sections.sections({"machine": records.this_machine()}, [], {})
    assert set(markdown.marked_names(page)) == set(texts) - {"headline"}


def test_runs_add_up_in_one_file_but_never_mix_machines(tmp_path):
    path = tmp_path / "results.json"
    options = ["--rounds", 1, "--peers", "numpy", "--json", path]
    ids = ["cast/fp32-to-fp16/64K", "arithmetic/acc/128"]
    for id in reversed(ids):
        done = python_m("bench", f"^{id}$", *options)
        assert done.returncode == 0, done.stdout + done.stderr
    document = json.loads(path.read_text())
    assert [row["id"] for row in document["rows"]] == ids

    document["machine"]["cpu"] = "another"
    path.write_text(json.dumps(document))
    assert "name another file" in python_m("bench", ids[0], *options).stderr
    assert json.loads(path.read_text()) == document


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["nothing"], "--list"), (["("], "regular"), (["--peers=x"], "torch")]
)
def test_bad_arguments(arguments, hint):
    done = python_m("bench", *arguments)
    assert done.returncode == 2
    assert hint in done.stderr.splitlines()[-1]


def test_the_published_tables_follow_from_the_published_results():
    if (ROOT / MAIN_RESULTS).exists():
        done = python_m("bench.report", "--check")
        assert done.returncode == 0, done.stderr
    else:
        assert "Gelem/s" not in (ROOT / "docs/performance.md").read_text(encoding="utf-8")


@pytest.mark.full
def test_every_row_is_right_and_can_be_reported(tmp_path):
    pytest.importorskip("matplotlib")
    path = tmp_path / MAIN_RESULTS
    path.parent.mkdir(parents=True)
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/performance.md"):
        (tmp_path / page).write_bytes((ROOT / page).read_bytes())
    for command in (["bench", "--rounds", 1, "--json", path], ["bench.report", "--root", tmp_path]):
        done = python_m(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "memcpy" in (tmp_path / "docs/plots/fp32-to-fp16.svg").read_text(encoding="utf-8")
