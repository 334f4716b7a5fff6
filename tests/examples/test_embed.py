"""examples/embed.py: a small random model in every run, and MiniLM itself in the full one."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from bench.peers.minilm import torch_encoder
from compare import assert_same_bits
from examples import embed

TEXTS = [
    "A cat sat on the mat.",
    "",
    "Überraschung: 猫 🦙",
    "A kitten lay on the rug. " * 20,
    "Prices rose in May, and then they fell. " * 50,
]


def small_weights(width=64):
    shapes = {"embeddings.LayerNorm": (width,)}
    for name, rows in (("word", 50), ("position", 200), ("token_type", 2)):
        shapes[f"embeddings.{name}_embeddings"] = (rows, width)
    for at in ("encoder.layer.0", "encoder.layer.1"):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{at}.attention.{name}"] = (width, width)
        shapes[f"{at}.intermediate.dense"], shapes[f"{at}.output.dense"] = (80, width), (width, 80)
        shapes[f"{at}.attention.output.LayerNorm"] = shapes[f"{at}.output.LayerNorm"] = (width,)
    rng = np.random.default_rng(0)
    return {
        f"{name}.{part}": rng.normal(0, 0.3, shape[:axes]).astype(np.float32)
        for name, shape in shapes.items()
        for part, axes in (("weight", 2), ("bias", 1))
    }


def small_texts():
    rng = np.random.default_rng(1)
    return [rng.integers(50, size=size).tolist() for size in (5, 200, 1, 129, 128, 40, 5, 77)]


@pytest.mark.parametrize(("compute", "tolerance"), [("float32", 1e-5), ("bf16", 1e-2)])
def test_a_small_model_agrees_with_torch_in_float64(compute, tolerance):
    pytest.importorskip("torch")
    encode = torch_encoder(small_weights(), "float64", prepacked=False)
    expected = [encode(np.array([t]), np.ones((1, len(t)), bool))[0] for t in small_texts()]
    vectors = embed.MiniLM(small_weights(), compute)(small_texts())
    np.testing.assert_allclose(vectors, expected, rtol=0, atol=tolerance)


def test_a_small_models_bits_do_not_depend_on_the_batch(isa):
    model = embed.MiniLM(small_weights())
    assert_same_bits(model(small_texts()), np.concatenate([model([t]) for t in small_texts()]))
    assert model([]).shape == (0, 64)


@pytest.fixture(scope="module")
def embedder():
    for name in ("huggingface_hub", "tokenizers"):
        pytest.importorskip(name)
    return embed.Embedder()


@pytest.mark.full
def test_embeddings_agree_with_transformers(embedder):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(embed.REPOSITORY)
    batch = tokenizer(TEXTS, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.inference_mode():
        vectors = transformers.AutoModel.from_pretrained(embed.REPOSITORY)(**batch)[0]
    expected = torch.nn.functional.normalize((vectors * batch["attention_mask"][..., None]).sum(1))
    error = np.abs(embedder(TEXTS) - expected.numpy()).max()
    print(f"largest error: {error:.2g}")
    assert error < 1e-5


@pytest.mark.full
def test_a_text_has_the_same_bits_alone_and_in_a_padded_batch(embedder):
    assert_same_bits(embedder(TEXTS), np.concatenate([embedder([text]) for text in TEXTS]))


@pytest.mark.full
def test_the_script_stands_alone(embedder, tmp_path):
    script = shutil.copy(embed.__file__, tmp_path / "my_embed.py")
    texts = ["A cat sat on the mat.", "A kitten lay on the rug.", "Prices rose in May."]
    output = subprocess.check_output([sys.executable, script, *texts], cwd=tmp_path, text=True)
    same, near, far = (float(line.split()[0]) for line in output.splitlines())
    assert same == 1 > near > 0.5 > 0.2 > far
