"""The benchmark's checks, verdicts and files. Nothing here depends on a speed."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import gg.cpu
from bench import peers
from bench.harness import arrays, problems, records
from bench.harness.contest import Call, Entry, Row, Target
from bench.harness.other_build import OtherBuild
from bench.harness.runner import OTHER_BUILD, WRONG, run_row
from bench.report import markdown, pages, standings
from bench.report.command import MAIN_MACHINE, MARKED_PAGES, RESULTS
from bench.rows import all_rows, modules

ROOT = Path(__file__).parents[2]


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


def gelu_row(*rivals):
    problem = problems.activation("gelu", arrays.uniform(256))
    return Row("activation/gelu/256", lambda: problems.race(problem, *rivals), [Target(1.8)])


def made_up_result(least, against=None, **ratios):
    timings = {
        name: {
            "role": {"gg": "ours", "memcpy": "reference"}.get(name, "peer"),
            "seconds": ratio,
            "work": 1e9,
            "ratio": [ratio] * 3,
            "error": 0,
            "figures": {},
        }
        for name, ratio in {"gg": 1, **ratios}.items()
    }
    targets = [(least, against)]
    return {"id": "cast/fp32-to-fp16/64K", "unit": "GB/s", "rounds": 1, "missing": {}} | {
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
    monkeypatch.setattr(peers, "_imported", peers._imported.__wrapped__)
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


def test_every_group_of_rows_has_a_section():
    for module in modules().values():
        groups = {row.id.partition("/")[0] for row in module.rows()}
        assert groups <= {section.group for section in module.SECTIONS}


def test_an_entry_may_bring_its_own_spelling_and_figures():
    def spell(name, x, out):
        return [
            Call("gelu(x, out=out)", {"gelu": gg.cpu.gelu, **locals()}, figures={"recall": 0.5})
        ]

    row = gelu_row()
    (ours,) = row.entries()
    entries = [ours, Entry("own", "faiss", ours.problem, spell=spell)]
    target = Target(1e9, otherwise=Target(1e-9, "own"))
    result = run_row(replace(row, entries=lambda: entries, targets=[target]), rounds=4)
    assert result["timings"]["own"]["figures"] == {"recall": 0.5}
    assert result["targets"] == [(1e-9, "own")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_another_build_runs_its_own_libraries():
    other = OtherBuild(Path(gg.cpu.__file__).parents[1])
    assert "libzz_cpu" in Path("/proc/self/maps").read_text()
    isa = gg.cpu.isa()
    other.cpu.set_isa("scalar")
    assert (gg.cpu.isa(), other.cpu.isa()) == (isa, "scalar")
    assert other.counterparts({"f": gg.cpu.gelu, "n": 3}) == {"f": other.cpu.gelu, "n": 3}
    assert set(run_row(gelu_row("numpy"), 1, other=other)["timings"]) == {"gg", OTHER_BUILD}


def test_machines_stand_side_by_side_and_a_lost_row_is_published_even_if_its_target_is_met():
    machines = {
        name: {"machine": records.this_machine(), "rows": [made_up_result(25, "NumPy", **ratios)]}
        for name, ratios in {"a": {"NumPy": 30, "torch": 0.5}, "b": {"NumPy": 40}}.items()
    }
    page = pages.pages(machines)["conversions.md"]
    assert "| a | `cast/fp32-to-fp16/64K` | torch | 0.500×" in page
    assert "| fp32 → fp16 | 64K | GB/s | 1.00 | 0.500× torch | 1.00 | 40.0× NumPy |" in page
    assert "| fp32 → fp16 | 64K | 1.00 | 0.0333 | 2.00 |" in page
    assert ": Conversions | 0.500× | 1 of 1 | 40.0× | 1 of 1 |" in standings.standings(machines)
    assert standings.losses(machines).splitlines()[2:] == [
        "| `cast/fp32-to-fp16/64K` | a | 0.500× torch | 1 of 1 |"
    ]


def test_a_lost_race_of_whole_models_is_published_too():
    race = made_up_result(2, "torch", torch=0.5) | {"id": "torch-Q8_0/BERT/1 thread"}
    machine = {"machine": records.this_machine(), "rows": [], "torch-Q8_0": [race]}
    page = pages.pages({"a": machine})["whole_torch.md"]
    assert "| a | `torch-Q8_0/BERT/1 thread` | torch | 0.500×" in page


def test_fill_replaces_only_between_markers():
    page = "a <!-- bench:x -->old<!-- /bench:x --> b"
    assert markdown.fill(page, {"x": "new"}) == "a <!-- bench:x -->\n\nnew\n\n<!-- /bench:x --> b"
    with pytest.raises(ValueError, match="has no"):
        markdown.fill("<!-- bench:x --> the rest of the page", {"x": "new"})


def test_runs_add_up_in_one_file_but_never_mix_machines(tmp_path):
    path = tmp_path / "results.jsonl"
    options = ["--rounds", 1, "--peers", "numpy", "--json", path]
    ids = ["arithmetic/acc/128", "cast/fp32-to-fp16/64K"]
    for id in reversed(ids):
        done = bench("kernels", f"^{id}$", *options)
        assert done.returncode == 0, done.stdout + done.stderr
    document = records.load(path)
    assert [row["id"] for row in document["rows"]] == ids

    document["machine"]["model"] = "another"
    records.save(path, document)
    assert "name another file" in bench("kernels", ids[0], *options).stderr
    assert records.load(path) == document


def test_of_two_lines_that_a_merge_kept_the_newer_counts(tmp_path):
    path = tmp_path / "results.jsonl"
    lines = [
        '["a/b/1", "2021-01-01T00:00:00Z", {"id": "a/b/1", "rounds": 2}]\n',
        '["a/b/1", "2020-01-01T00:00:00Z", {"id": "a/b/1", "rounds": 1}]\n',
        '["machine", "2020-01-01T00:00:00Z", {"cpu": "x"}]\n',
    ]
    path.write_text("".join(lines))
    records.save(path, records.load(path))
    assert path.read_text() == lines[0] + lines[2]


@pytest.mark.parametrize(
    ("arguments", "hint"), [(["nothing"], "--list"), (["("], "regular"), (["--peers=x"], "torch")]
)
def test_bad_arguments(arguments, hint):
    done = bench("kernels", *arguments)
    assert done.returncode == 2
    assert hint in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("best_isa", [gg.cpu.available_isas()[0], "scalar"])
def test_the_published_tables_follow_from_the_published_results(best_isa, monkeypatch):
    monkeypatch.setenv("GG_ISA", best_isa)
    done = bench("report", "--check")
    assert done.returncode == 0, done.stderr


@pytest.mark.full
def test_every_group_of_rows_is_right_and_can_be_reported(tmp_path):
    pytest.importorskip("matplotlib")
    path = tmp_path / RESULTS / f"{MAIN_MACHINE}.jsonl"
    path.parent.mkdir(parents=True)
    for page in MARKED_PAGES:
        (tmp_path / page).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / page, tmp_path / page)
    first_rows = {row.id.partition("/")[0]: f"^{row.id}$" for row in reversed(all_rows())}
    run = ["kernels", *first_rows.values(), "--rounds", 1, "--json", path]
    for command in (run, ["report", "--root", tmp_path]):
        done = bench(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "memcpy" in (tmp_path / "docs/plots/fp32-to-fp16.svg").read_text(encoding="utf-8")
