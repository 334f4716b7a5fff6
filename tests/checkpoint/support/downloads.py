"""Published models, by name."""

from pathlib import Path

import pytest


def download(model):
    hub = pytest.importorskip("huggingface_hub")
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    (folder,) = {Path(hub.hf_hub_download(model, name)).parent for name in names}
    return folder
