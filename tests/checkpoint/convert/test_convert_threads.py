"""Quantising and decoding on several threads."""

import os
import threading

import ml_dtypes
import numpy as np
import pytest
from model_makers import normal, save, tree

import gg.checkpoint
import gg.cpu
from processes import linux_only, run_python


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", 512)


@pytest.fixture
def convert(tmp_path):
    """Returns the result's bytes and the report."""
    rng = np.random.default_rng(0)
    tensors = {f"w{n}": normal(n, 256, seed=n, dtype=np.float16) for n in (9, 0, 1, 30)}
    tensors |= {"bias": normal(7), "ids": np.arange(3)}
    tensors |= {"x.weight": normal(40, 64, dtype=ml_dtypes.float8_e4m3fn)}
    tensors |= {"x.weight_scale": normal(40, 1)}
    tensors |= {"e_blocks": rng.integers(0, 256, (3, 32, 2, 16), np.uint8)}
    tensors |= {"e_scales": rng.integers(120, 130, (3, 32, 2), np.uint8)}
    source = save(tmp_path / "m.safetensors", tensors)

    def run(threads, name="m.gguf", dtype="Q4_K"):
        gg.cpu.set_num_threads(threads)
        result = tmp_path / name
        report = gg.checkpoint.convert(source, result, dtype, dequantize=True, overwrite=True)
        return result.read_bytes(), report

    return run


@pytest.mark.parametrize(("name", "dtype"), [("m.gguf", "Q4_K"), ("m", "bf16"), ("m", "float32")])
def test_the_file_and_the_report_are_the_same_at_any_count(convert, name, dtype):
    expected = convert(1, name, dtype)
    for threads in (2, 5, 40):
        assert convert(threads, name, dtype) == expected


def test_pieces_are_quantised_at_once(convert, monkeypatch):
    together, calls = threading.Barrier(3, timeout=120), iter(range(999))

    def quantize(*arguments, quantize=gg.cpu.quantize, **options):
        if next(calls) < 3:
            together.wait()
        return quantize(*arguments, **options)

    monkeypatch.setattr(gg.cpu, "quantize", quantize)
    assert convert(3)[1]["tensors_quantized"] == 6


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_system_that_refuses_threads(convert, monkeypatch, allowed):
    expected, starts = convert(1), iter(range(999))

    def start(thread, start=threading.Thread.start):
        if next(starts) >= allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    assert convert(4) == expected


def test_the_first_fault_is_named_and_no_thread_or_file_stays(tmp_path):
    values = normal(200, 256)
    values[101:, 5] = np.nan
    source = save(tmp_path / "m.safetensors", {"w": values})
    gg.cpu.set_num_threads(8)
    threads = threading.enumerate()
    with pytest.raises(ValueError, match=r"holds nan at \[101, 5\]"):
        gg.checkpoint.convert(source, tmp_path / "m.gguf", "Q8_0")
    assert threading.enumerate() == threads
    assert list(tree(tmp_path)) == [source.name]


def test_a_source_that_changes_under_the_threads(tmp_path, monkeypatch):
    source = save(tmp_path / "m.safetensors", {"w": normal(20, 256)})

    def quantize(*arguments, quantize=gg.cpu.quantize, **options):
        os.utime(source, ns=(0, 0))
        return quantize(*arguments, **options)

    monkeypatch.setattr(gg.cpu, "quantize", quantize)
    gg.cpu.set_num_threads(3)
    with pytest.raises(ValueError, match="changed during the conversion"):
        gg.checkpoint.convert(source, tmp_path / "m.gguf", "Q8_0")
    assert list(tree(tmp_path)) == [source.name]


@linux_only
def test_the_kernels_start_no_threads_of_their_own(tmp_path):
    """Theirs would outlive the conversion, as those of the last call do."""
    source = save(tmp_path / "m.safetensors", {"w": normal(2048, 256)})
    code = f"""
import os, time, numpy, gg.checkpoint, gg.cpu
def count():
    return len(os.listdir("/proc/self/task"))
gg.cpu.set_num_threads(4)
before, deadline = count(), time.monotonic() + 20
gg.checkpoint.convert({str(source)!r}, {str(tmp_path / "m.gguf")!r}, "Q8_0")
while count() > before and time.monotonic() < deadline:  # a joined thread lingers a moment
    time.sleep(0.01)
print(count() - before)
gg.cpu.quantize(numpy.ones((2048, 256), "f4"), "Q8_0")
print(count() - before)
"""
    assert run_python(code).split() == ["0", "3"]
