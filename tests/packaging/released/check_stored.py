"""What store.py made with each release, in a folder of GG_STORED, opens whole today."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import store

import gg.cpu

RELEASES = {
    folder: pickle.loads((folder / "expected.pickle").read_bytes())
    for folder in sorted(Path(os.environ["GG_STORED"]).iterdir())
}


def each(kind):
    cases = [
        pytest.param(folder / name, facts, id=f"{folder.name}/{name}")
        for folder, expected in RELEASES.items()
        for name, facts in expected.items()
        if name.startswith(kind)
    ]
    assert cases, f"no release stored a {kind}"
    return pytest.mark.parametrize(("path", "expected"), cases)


@each("model")
def test_a_model(path, expected):
    assert store.model_contents(path) == expected


@each("quantized")
def test_a_pickled_quantized(path, expected):
    assert store.contents(pickle.loads(path.read_bytes())) == expected


@each("packed")
def test_a_pickled_packed(path, expected):
    packed = pickle.loads(path.read_bytes())
    compute, shape, values = expected
    assert (packed.compute, packed.shape) == (compute, shape)
    weight = gg.cpu.linear(np.eye(shape[1], dtype=np.float32), packed).T
    wanted = np.frombuffer(values, np.float32).reshape(shape)
    np.testing.assert_allclose(weight, wanted, rtol=1e-6, atol=1e-6 * np.abs(wanted).max())


@each("metadata")
def test_pickled_metadata(path, expected):
    assert store.typed(pickle.loads(path.read_bytes())) == expected


@each("signatures")
def test_every_call_still_binds(path, expected):
    today = store.signatures()
    for function, parameters in expected.items():
        for position, (name, kind, default) in enumerate(parameters):
            if kind != "KEYWORD_ONLY":
                now = today[function][position]
                assert now[1] != "KEYWORD_ONLY", (function, name)
            if kind != "POSITIONAL_ONLY":
                (now,) = (each for each in today[function] if each[0] == name)
                assert now[1] != "POSITIONAL_ONLY", (function, name)
            assert kind != "POSITIONAL_OR_KEYWORD" or now is today[function][position]
            assert default in (None, now[2]), (function, name)
        added = today[function][len(parameters) :] if parameters else []
        assert all(default is not None for _, _, default in added), function
