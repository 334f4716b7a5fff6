"""Real models in Q8_0, through their usual entry points."""

from pathlib import Path

import numpy as np
import pytest
from torch_models import accelerated, error, torch

import gg.checkpoint
import gg.torch
from bench.models.embeddings import sentences
from processes import linux_only, run_python

transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Name the planet that we live on, in one sentence."]


def test_minilm_keeps_its_best_ten(calls, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = sentences(2000)
    expected = model.encode(texts)
    gg.torch.accelerate(model)
    products = calls("_linears")
    vectors = model.encode(texts)

    def best_ten(table):
        return np.argsort(-table @ table.T)[:, 1:11]

    pairs = zip(best_ten(vectors), best_ten(expected), strict=True)
    kept = np.mean([len(set(ours) & set(theirs)) / 10 for ours, theirs in pairs])
    assert kept > 0.977  # It is 0.980, and any change of rounding moves it by about 0.001.
    tokens = sum(map(len, model.tokenizer(texts)["input_ids"]))
    assert sum(x.size for x, *_ in products) == 6 * tokens * 384  # and no padding
    assert np.allclose(model.encode(texts[0]), vectors[0], atol=1e-6)

    model.save(str(tmp_path))
    saved = library.SentenceTransformer(str(tmp_path), device="cpu")
    assert (saved.encode(texts[:8]) * expected[:8]).sum(1).min() > 0.999


def test_a_cross_encoder():
    library = pytest.importorskip("sentence_transformers")
    model = library.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu")
    pairs = [("How do I read a file line by line?", text) for text in sentences(64)]
    expected = model.predict(pairs)
    scores = gg.torch.accelerate(model).predict(pairs)
    assert "gg.FusedBertLayer" in repr(model.model)
    assert np.abs(scores - expected).max() < 0.2
    assert scores.argmax() == expected.argmax()


def test_a_pipeline():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = transformers.pipeline("text-classification", name, device="cpu")
    texts = ["A delight from start to end.", "Dull.", "I wanted to leave after ten minutes."]
    expected = classify(texts)
    gg.torch.accelerate(classify.model)
    results = classify(texts, batch_size=3)
    assert [each["label"] for each in results] == ["POSITIVE", "NEGATIVE", "NEGATIVE"]
    assert [e["score"] for e in results] == pytest.approx([e["score"] for e in expected], abs=0.01)


def test_whisper():
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    listen = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    seconds = np.arange(48_000) / 16_000
    tune = np.sin(2 * np.pi * 220 * 2 ** (seconds * 4 // 1 / 6) * seconds) / 3
    sound = listen(tune, sampling_rate=16_000, return_tensors="pt").input_features
    options = {"language": "en", "max_new_tokens": 6, "return_dict_in_generate": True}
    ids = model.generate(sound, **options).sequences
    assert torch.equal(accelerated(model, "float32").generate(sound, **options).sequences, ids)
    with torch.no_grad():
        expected, logits = (
            each(sound, decoder_input_ids=ids).logits for each in (model, accelerated(model))
        )
    assert (logits.softmax(-1) - expected.softmax(-1)).abs().max() < 0.1


def test_t5_by_its_name_on_the_hub():
    model = gg.torch.load("google/flan-t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    texts = ["Translate to German: How old are you?", "Is the sky blue? Answer yes or no, please."]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    expected = type(model).from_pretrained("google/flan-t5-small").generate(**inputs, num_beams=2)
    assert torch.equal(model.generate(**inputs, num_beams=2), expected)
    assert expected.shape[1] > 4


def test_vit():
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    squares = (torch.arange(224)[:, None] // 28 + torch.arange(224) // 28) % 2 * 2.0 - 1
    image = squares.expand(1, 3, 224, 224)
    with torch.no_grad():
        expected = model(image).logits
    logits = gg.torch.accelerate(model)(image).logits
    assert "gg.FusedViTLayer" in repr(model)
    assert error(logits, expected) < 0.05
    assert logits.argmax() == expected.argmax()


@pytest.fixture(scope="module")
def smol_gguf(tmp_path_factory):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"])
    path = tmp_path_factory.mktemp("smol") / "smol.gguf"
    gg.checkpoint.convert(folder, path, "Q4_K_M")
    return path


@pytest.fixture(scope="module")
def smol(smol_gguf):
    options = {"gguf_file": smol_gguf.name, "padding_side": "left"}
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_gguf.parent, **options)
    return gg.torch.load(smol_gguf), tokenizer


def chats(tokenizer):
    messages = [[{"role": "user", "content": question}] for question in QUESTIONS]
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt"}
    return tokenizer.apply_chat_template(messages, **options)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"cache_implementation": "static"}])
def test_a_gguf_answers_and_stops(smol, options):
    model, tokenizer = smol
    inputs = chats(tokenizer)
    assert not inputs["attention_mask"].all()
    ids = model.generate(**inputs, **options, max_new_tokens=60)
    answers = ids[:, inputs["input_ids"].shape[1] :]
    capital, planet = tokenizer.batch_decode(answers)
    assert "Paris" in capital
    assert "<|im_end|>" in capital
    assert "Earth" in planet


def test_a_gguf_in_a_pipeline(smol):
    model, tokenizer = smol
    write = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    (result,) = write([{"role": "user", "content": QUESTIONS[0]}], do_sample=False)
    assert "Paris" in result["generated_text"][-1]["content"]


def test_a_gguf_has_the_logits_that_transformers_gets_from_it(smol, smol_gguf):
    model, tokenizer = smol
    ids = chats(tokenizer)["input_ids"][1:]
    expanded = transformers.AutoModelForCausalLM.from_pretrained(
        smol_gguf.parent, gguf_file=smol_gguf.name, dtype=torch.float32
    )
    with torch.no_grad():
        expected = expanded(ids).logits
    assert error(accelerated(model, "float32")(ids).logits, expected) < 1e-4
    assert error(model(ids).logits, expected) < 0.1


@linux_only
def test_loading_takes_little_more_memory_than_the_file(smol_gguf):
    code = f"""
        import pathlib
        from bench.models.torch_contenders import memory_of_load
        print(*memory_of_load(pathlib.Path({str(smol_gguf)!r})).values())
    """
    held, peak = map(float, run_python(code, cwd=Path(__file__).parents[2]).split())
    assert 0.9 < held <= peak < 1.15
