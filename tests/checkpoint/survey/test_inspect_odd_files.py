"""What the commands print, and hold, stays in proportion to what a file says."""

import json
import struct
import tracemalloc

import model_bytes as mb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gg._cli import json_output, main

LONG = "\x01é" * 500_000


@pytest.fixture(params=["key", "name", "type"])
def long_text(request, tmp_path):
    """A file with a million characters in one place."""
    path = tmp_path / "m"
    if request.param == "key":
        path.write_bytes(mb.gguf_bytes([mb.gguf_key(LONG, mb.STRING, mb.gguf_string("v"))]))
    else:
        header = {LONG: mb.entry()} if request.param == "name" else {"w": mb.entry(LONG)}
        path.write_bytes(mb.safetensors_bytes(header, bytes(8)))
    return path


def test_long_text_is_abridged(capsys, tmp_path, long_text):
    (tmp_path / "empty").write_bytes(mb.gguf_bytes([], [mb.gguf_tensor("x")], bytes(32)))
    assert main(["inspect", str(long_text), "--metadata", "--stats"]) == 0
    out = capsys.readouterr().out
    assert "... (1,000,000 characters)" in out
    assert main(["diff", str(long_text), str(tmp_path / "empty")]) == 1
    assert len(out + capsys.readouterr().out) < 10_000


def test_json_has_all_of_it_in_little_memory(capfd, long_text):
    tracemalloc.start()
    assert main(["inspect", str(long_text), "--json"]) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    listing = json.loads(capfd.readouterr().out)
    texts = [*listing["metadata"], *(t[k] for t in listing["tensors"] for k in ("name", "type"))]
    assert LONG in texts
    assert peak < 6 * long_text.stat().st_size


@pytest.mark.parametrize("last", [0.0, float("inf")])
def test_json_of_a_deep_array_does_not_grow_with_its_depth(capsys, tmp_path, last):
    array = mb.gguf_array(mb.F32, 10_000, bytes(4 * 9_999) + struct.pack("<f", last))
    expected = [0.0] * 9_999 + [last and "inf"]
    for _ in range(29):
        array, expected = mb.gguf_array(mb.ARRAY, 1, array), [expected]
    (tmp_path / "m").write_bytes(mb.gguf_bytes([mb.gguf_key("k", mb.ARRAY, array)]))
    assert main(["inspect", str(tmp_path / "m"), "--json"]) == 0
    out = capsys.readouterr().out
    assert json.loads(out)["metadata"] == {"k": expected}
    assert len(out) < 60_000


def test_a_multitude_of_nested_arrays_is_refused_unread(capsys, tmp_path):
    array = mb.gguf_array(mb.ARRAY, 100_001)
    (tmp_path / "m").write_bytes(mb.gguf_bytes([mb.gguf_key("k", mb.ARRAY, array)]))
    assert main(["inspect", str(tmp_path / "m"), "--metadata"]) == 1
    assert "too many arrays within arrays: 100,001" in capsys.readouterr().err


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=12,
    )
)
def test_json_reads_back_however_it_is_cut(capsys, monkeypatch, value):
    monkeypatch.setattr(json_output, "_TEXT_PIECE", 2)
    json_output.print_json(value)
    assert json.loads(capsys.readouterr().out) == value
