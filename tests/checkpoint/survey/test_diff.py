"""gg diff, against exact arithmetic."""

import json
import math
import os
import sys
import threading
from fractions import Fraction

import gguf
import hypothesis
import hypothesis.extra.numpy as arrays
import hypothesis.strategies as st
import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
from model_makers import (
    normal,
    peak_mib_of_gg,
    random_blocks,
    run_gg,
    save,
    save_gguf,
    save_sharded,
)

import gg.cpu
from gg._cli import main
from gg.checkpoint._survey.diff import Diff
from gg.checkpoint._survey.distance import Distance
from gg.checkpoint._survey.scan import PIECE_VALUES


@pytest.fixture
def diff(capsys, tmp_path):
    """Compares paths, or files of the given tensors. Returns the status, stdout and stderr."""

    def run(a, b, *options):
        paths = [
            save(tmp_path / name, each) if isinstance(each, dict) else each
            for name, each in (("a", a), ("b", b))
        ]
        status, (out, err) = main(["diff", *map(str, paths), *options]), capsys.readouterr()
        if "--json" in options:
            out = json.loads(out, parse_constant=pytest.fail)
        return status, out, err

    return run


def test_every_kind_of_difference_worst_first(diff):
    a = {
        "same": normal(3),
        "small": np.float32([3, 4, 0, 0]),
        "large": np.float32([1, 1]),
        "broken": np.float32([1, 1]),
        "turned": normal(2, 3),
        "old": np.arange(2),
        "narrowed": np.float32([0.5]),
    }
    b = a | {
        "small": np.float16([3, 4, 0, 0.5]),
        "large": np.float32([4, 5]),
        "broken": np.float32([np.nan, 1]),
        "turned": normal(3, 2),
        "new\x1b": normal(1),
        "narrowed": np.array([0.5], ml_dtypes.bfloat16),
    }
    del b["old"]
    status, out, err = diff(a, b)
    assert (status, err) == (1, "")
    assert out.splitlines() == [
        "tensor    type         shape                      differs  largest   RMS  relative",
        "old       I64          [2]                      only in A        -     -         -",
        r"new\x1b   F32          [1]                      only in B        -     -         -",
        "turned    F32          [2, 3] -> [3, 2]          in shape        -     -         -",
        "broken    F32          [2]               1 (1 NaN or inf)        0     0         0",
        "large     F32          [2]                              2        4  3.54      3.54",
        "small     F32 -> F16   [4]                              1      0.5  0.25       0.1",
        "narrowed  F32 -> BF16  [1]                  in type alone        -     -         -",
        "",
        "8 tensors: 2 equal, 3 with other values, 1 with another shape, 1 only in A, 1 only in B",
    ]


def test_equal_values_in_another_format_layout_and_byte_order(diff, tmp_path):
    tensors = save_sharded(tmp_path / "m")
    wide = {name: t.astype("f8") if t.dtype.kind == "f" else t for name, t in tensors.items()}
    assert diff(tmp_path / "m", tensors) == (0, "4 tensors: 4 equal\n", "")
    for endian in gguf.GGUFEndian:
        for values in (tensors, wide):
            path = save_gguf(tmp_path / "m.gguf", values, endianess=endian)
            assert diff(tmp_path / "m", path)[0] == 0


@pytest.mark.parametrize(
    ("a", "b", "status"),
    [
        (np.float32([np.nan, -0.0, np.inf]), np.float16([-np.nan, 0, np.inf]), 0),
        (np.uint16([0x7F81]).view(ml_dtypes.bfloat16), np.float32([np.nan]), 0),
        (np.array([448, 2**-9], ml_dtypes.float8_e4m3fn), np.float64([448, 2**-9]), 0),
        (np.array([240], ml_dtypes.float8_e4m3fnuz), np.uint8([240]), 0),
        (np.array([True, False]), np.complex64([1, 0]), 0),
        (np.zeros((0, 2), "f4"), np.zeros((0, 2), "i1"), 0),
        (np.int64([2**62]), np.float32([2**62]), 0),
        (np.float32([np.inf]), np.float32([-np.inf]), 1),
        (np.float32([np.nan]), np.float32([np.inf]), 1),
        (np.int64([2**62 + 1]), np.int64([2**62]), 1),
        (np.int64([2**53 + 1]), np.float64([2**53]), 1),
        (np.int64([-1]), np.uint64([2**64 - 1]), 1),
        (np.float64([5e-324]), np.float64([0]), 1),
        (np.float64([1.7e308]), np.float64([-1.7e308]), 1),
        (np.complex64([1j]), np.complex64([-1j]), 1),
        (np.array(1, "f4"), np.ones(1, "f4"), 1),
    ],
)
def test_what_counts_as_equal(diff, a, b, status):
    for pair in ((a, b), (b, a)):
        actual, comparison, err = diff(*({"w": each} for each in pair), "--json")
        assert (actual, comparison["equal"], err) == (status, not status, "")


ELEMENTS = {
    "f8": {"min_value": -1e300, "max_value": 1e300},
    "f4": {"allow_nan": False, "allow_infinity": False},
    **dict.fromkeys(["i8", "u8", "i1"]),
}


def numbers(size):
    return st.one_of(arrays.arrays(dtype, size, elements=each) for dtype, each in ELEMENTS.items())


@hypothesis.given(st.integers(1, 6).flatmap(lambda n: st.tuples(numbers(n), numbers(n))), st.data())
def test_the_sizes_are_those_of_exact_arithmetic(pair, data):
    cut, distance = data.draw(st.integers(0, len(pair[0]))), Distance()
    for part in (slice(cut), slice(cut, None)):
        distance.add(*(values[part] for values in pair))
    a, b = ([Fraction(value) for value in values.tolist()] for values in pair)
    gaps = [abs(old - new) for old, new in zip(a, b, strict=True)]
    assert distance.changed == sum(map(bool, gaps))
    assert distance.largest == pytest.approx(float(max(gaps)), rel=1e-12, abs=0)
    rms = math.hypot(*map(float, gaps)) / math.sqrt(len(gaps))
    assert distance.rms == pytest.approx(rms, rel=1e-12, abs=1e-322)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("format", ["Q8_0", "Q4_0"])
def test_a_quantised_file_against_its_source(diff, tmp_path, format, threads):
    gg.cpu.set_num_threads(threads)
    kind = gguf.GGMLQuantizationType[format]
    source = {f"w{n}": normal(PIECE_VALUES // 96 + n, 96, seed=n) * (n + 1) for n in range(4)}
    blocks = {name: gguf.quantize(values, kind) for name, values in source.items()}
    path = save_gguf(tmp_path / "m.gguf", {name: (data, format) for name, data in blocks.items()})
    status, comparison, _ = diff(source, path, "--json")
    expected = []
    for name, values in source.items():
        gaps = values.astype("f8") - gguf.dequantize(blocks[name], kind)
        rms, shape = np.sqrt(np.mean(gaps**2)), list(values.shape)
        sides = {"a": {"type": "F32", "shape": shape}, "b": {"type": format, "shape": shape}}
        counts = {"values": gaps.size, "changed": np.count_nonzero(gaps), "non_finite": 0}
        relative = pytest.approx(rms / np.sqrt(np.mean(values.astype("f8") ** 2)))
        sizes = {"largest": abs(gaps).max(), "rms": pytest.approx(rms), "relative_rms": relative}
        expected.append({"name": name, **sides, **counts, **sizes})
    assert (status, comparison["changed"]) == (1, sorted(expected, key=lambda row: -row["largest"]))


def test_one_bit_at_the_end_of_a_long_tensor(diff):
    a = np.ones(2 * PIECE_VALUES + 1, ml_dtypes.bfloat16)
    b = a.copy()
    b.view(np.uint16)[-1] += 1
    (row,) = diff({"w": a}, {"w": b}, "--json")[1]["changed"]
    assert (row["changed"], row["largest"]) == (1, 2**-7)
    assert row["rms"] == row["relative_rms"] == pytest.approx(2**-7 / math.sqrt(a.size))


def test_a_type_without_a_decoder_is_equal_by_its_bytes_or_else_trouble(diff, tmp_path):
    blocks = random_blocks("Q8_K", 2, 1)
    a, b = (
        save_gguf(tmp_path / f"{n}.gguf", {"w": (blocks ^ np.uint8(n), "Q8_K")}) for n in (0, 1)
    )
    assert diff(a, a)[0] == 0
    status, comparison, err = diff(a, b, "--json")
    assert (status, comparison["equal"], len(comparison["unreadable"])) == (2, None, 1)
    assert err == "gg diff: 1 tensor not compared, as gg can't decode the type: 'w'\n"


def test_a_type_of_unknown_size_is_never_equal(diff, tmp_path):
    (tmp_path / "m").write_bytes(mb.gguf_bytes([], [mb.gguf_tensor(ggml_type=999)], bytes(32)))
    assert diff(tmp_path / "m", tmp_path / "m")[0] == 2


def test_no_names_in_common_and_no_tensors(diff):
    assert diff({"a": normal(1)}, {"b": normal(1)})[1].endswith("none in common\n")
    assert diff({}, {}) == (0, "0 tensors: equal\n", "")


@pytest.mark.parametrize("content", [None, b"", b"Entry not found"])
def test_trouble_is_one_line_and_status_2(diff, tmp_path, content):
    if content is not None:
        (tmp_path / "bad").write_bytes(content)
    status, out, err = diff({"w": normal(1)}, tmp_path / "bad")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith(f"gg diff: {tmp_path / 'bad'}: ")


def test_a_fault_of_ours_does_not_pass_for_a_difference(tmp_path):
    prelude = "import gg.checkpoint._survey.diff; gg.checkpoint._survey.diff.Diff.run = None"
    result = run_gg("diff", save(tmp_path / "m"), tmp_path / "m", prelude=prelude)
    assert result.returncode == 2
    assert "Traceback" in result.stderr


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_that_shrinks_meanwhile(tmp_path, threads):
    gg.cpu.set_num_threads(threads)
    a, b = (save(tmp_path / name, {"v": normal(9), "w": normal(9)}) for name in "ab")
    planned = Diff(a, b)
    os.truncate(b, b.stat().st_size - 4)
    with pytest.raises(ValueError, match=f"{b}: the file changed"):
        planned.run()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_tensor(tmp_path):
    values = 2**25
    for name, (dtype, size) in {"a": ("F32", 4), "b": ("F16", 2)}.items():
        path = tmp_path / name
        path.write_bytes(mb.safetensors_bytes({"w": mb.entry(dtype, [values], [0, size * values])}))
        os.truncate(path, path.stat().st_size + size * values)
    assert peak_mib_of_gg("diff", tmp_path / "a", tmp_path / "b") < 64


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_system_that_refuses_threads(diff, monkeypatch, allowed):
    started = []

    def start(thread, start=threading.Thread.start):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    gg.cpu.set_num_threads(4)
    monkeypatch.setattr(threading.Thread, "start", start)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)  # so that there is a progress bar
    a = {name: np.float32([1, 2]) for name in "abcdef"}
    status, out, _ = diff(a, a | {"e": np.float32([1, 3])})
    assert (status, out.splitlines()[-1]) == (1, "6 tensors: 5 equal, 1 with other values")
