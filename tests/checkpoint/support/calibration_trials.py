"""Tiny models, text for them, and their divergence as plain transformers computes it."""

import gguf
import numpy as np
import tiny_models

from gg.checkpoint._models.families import FAMILIES

FAMILY = {family.model_type: family for family in FAMILIES}
WINDOW = 256  # of the tiny models


def save_model(folder, model_type="llama", **settings):
    """Every row of a layer's is whole blocks."""
    sizes = {} if model_type == "gpt2" else {"intermediate_size": 96}
    return tiny_models.save_model(folder, FAMILY[model_type], **sizes | settings)


def prose(characters, seed=0):
    """Lines of words, a few of which are far the most common."""
    letters = np.random.default_rng(0).choice(list("etaoinshrdlu"), (60, 6))
    words = ["".join(row[: 2 + n % 5]) + " \n"[n % 9 == 8] for n, row in enumerate(letters)]
    picks = np.random.default_rng(seed).zipf(1.3, characters) % len(words)
    return "".join(words[pick] for pick in picks)[:characters]


def save_text(path, characters=5000, seed=0):
    path.write_text(prose(characters, seed))
    return path


def ids_of(folder, text):
    """In windows, as gg reads a text."""
    tokenizer = tiny_models.libraries()[1].PreTrainedTokenizerFast.from_pretrained(folder)
    first = tokenizer("").input_ids
    ids, length = tokenizer(text, add_special_tokens=False).input_ids, WINDOW - len(first)
    return np.array([first + ids[i : i + length] for i in range(0, len(ids) - length + 1, length)])


def outputs(model, ids):
    torch = tiny_models.libraries()[0]
    with torch.no_grad():
        result = model(torch.from_numpy(ids))[0].double()
    return (result.log_softmax(-1) if model.can_generate() else result).numpy()


def divergence(model, folder, path):
    """On text that no calibration saw. For an encoder it is the squared error."""
    ids = ids_of(folder, prose(1200, seed=99))
    p, q = outputs(model, ids), outputs(tiny_models.load_gguf(path), ids)
    return (np.exp(p) * (p - q) if model.can_generate() else (p - q) ** 2).sum(-1).mean()


def blocks(path):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def values(path, name):
    (tensor,) = (tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == name)
    return gguf.dequantize(tensor.data, tensor.tensor_type)
