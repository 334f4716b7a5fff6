from types import SimpleNamespace

import pytest
from calibration_trials import save_model, save_text


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A Llama's folder, which no test changes, the model in it, and a text."""
    root = tmp_path_factory.mktemp("tiny")
    model = save_model(root / "model")
    return SimpleNamespace(folder=root / "model", model=model, text=save_text(root / "text.txt"))


@pytest.fixture
def short_own_text(tiny, monkeypatch):
    monkeypatch.setattr("gg._calibrate.calibration._OWN_TOKENS", 2560)
    monkeypatch.setattr("gg._calibrate.evaluation._OWN_TOKENS", 1024)


@pytest.fixture
def no_run(tiny, monkeypatch):
    """For what must be refused before the model is run."""

    def fail(*args):
        pytest.fail("the model was run")

    monkeypatch.setattr("gg._calibrate.calibration.Calibration.measure", fail)
