"""examples/llama.py: small random models in every run, and SmolLM2 in the full one."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import formulas
import gg.checkpoint
from compare import assert_same_bits
from examples import llama
from float_formats import exact
from gg import cpu

REPRODUCIBLE_ISAS = [name for name in cpu.available_isas() if name not in ("sse2", "scalar")]
HEADS, KEY_HEADS, SIZE, LAYERS, VOCABULARY = 4, 2, 16, 2, 70
ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "LICENSE").read_text(encoding="utf-8")


class File(dict):
    """Stands for an open GGUF."""

    metadata: dict


def small_model(dtype="float32", extras=False):
    """With `extras` it has biases, its own output matrix, and a scaled, partial rope."""
    rng, width = np.random.default_rng(0), HEADS * SIZE
    shapes = {"token_embd": (VOCABULARY, width), "output_norm": (width,)}
    for layer in range(LAYERS):
        for name, shape in {
            **dict.fromkeys(["attn_norm", "ffn_norm"], (width,)),
            **dict.fromkeys(["attn_q", "attn_output"], (width, width)),
            **dict.fromkeys(["attn_k", "attn_v"], (KEY_HEADS * SIZE, width)),
            **dict.fromkeys(["ffn_gate", "ffn_up"], (96, width)),
            "ffn_down": (width, 96),
        }.items():
            shapes[f"blk.{layer}.{name}"] = shape
    file = File()
    settings = {"block_count": LAYERS, "attention.head_count": HEADS, "rope.freq_base": 500.0}
    settings["attention.layer_norm_rms_epsilon"] = 1e-3
    if extras:
        shapes["output"] = (VOCABULARY, width)
        file["rope_freqs.weight"] = np.float32([1, 1, 2.5, 8])
        settings |= {"rope.scaling.type": "linear", "rope.scaling.factor": 3.0}
        settings["rope.dimension_count"] = 8
    for name, shape in shapes.items():
        weight = rng.normal(0, 0.2 if len(shape) == 2 else 1, shape).astype(np.float32)
        narrow = cpu.quantize if dtype.startswith("Q") else cpu.cast
        file[f"{name}.weight"] = narrow(weight, dtype) if len(shape) == 2 else weight
        if extras and name.startswith("blk.") and len(shape) == 2:
            file[f"{name}.bias"] = rng.normal(0, 0.2, shape[0]).astype(np.float32)
    file.metadata = {f"llama.{key}": value for key, value in settings.items()}
    file.metadata["general.architecture"] = "llama"
    return file


def float64_logits(file, tokens):
    """All of them at once, with no cache."""
    w = {name: exact(cpu.cast(tensor, "float32")) for name, tensor in file.items()}
    pairs = file.metadata.get("llama.rope.dimension_count", SIZE) // 2
    speeds = 500.0 ** -(np.arange(pairs) / pairs) / w.get("rope_freqs.weight", 1)
    positions = np.arange(len(tokens)) / file.metadata.get("llama.rope.scaling.factor", 1)

    def product(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def heads(x, turned):
        x = x.reshape(len(x), -1, SIZE)
        if turned:
            x.view(complex)[..., :pairs] *= np.exp(1j * positions[:, None, None] * speeds)
        return np.repeat(x.swapaxes(0, 1), HEADS // x.shape[1], axis=0)

    x = w["token_embd.weight"][tokens]
    for at in (f"blk.{layer}" for layer in range(LAYERS)):
        h = formulas.rms_norm(x, w[f"{at}.attn_norm.weight"], 1e-3)
        q, k, v = (heads(product(h, f"{at}.attn_{part}"), part != "v") for part in "qkv")
        mixed = formulas.softmax(q @ k.swapaxes(1, 2), SIZE**-0.5, causal=True) @ v
        x = x + product(mixed.swapaxes(0, 1).reshape(x.shape), f"{at}.attn_output")
        h = formulas.rms_norm(x, w[f"{at}.ffn_norm.weight"], 1e-3)
        gate = formulas.activation("silu", product(h, f"{at}.ffn_gate"))
        x = x + product(gate * product(h, f"{at}.ffn_up"), f"{at}.ffn_down")
    x = formulas.rms_norm(x, w["output_norm.weight"], 1e-3)
    return product(x, "output" if "output.weight" in w else "token_embd")


def all_logits(model, tokens, step):
    model.length = 0
    pieces = [tokens[start : start + step] for start in range(0, len(tokens), step)]
    return np.concatenate([model(piece, len(piece)) for piece in pieces])


def assert_one_hash(model, tokens):
    cpu.set_num_threads(1)
    expected = all_logits(model, tokens, len(tokens))
    model.length = 0
    assert_same_bits(model(tokens), expected[-1:])
    for name in REPRODUCIBLE_ISAS or [cpu.isa()]:
        cpu.set_isa(name)
        for threads in (1, 3):
            cpu.set_num_threads(threads)
            for step in (len(tokens), 37, 1):
                assert_same_bits(all_logits(model, tokens, step), expected)


SMALL_TOKENS = np.random.default_rng(1).integers(VOCABULARY, size=150).tolist()


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize(
    ("dtype", "compute"), [("bf16", "int8"), ("Q4_0", "float32"), ("fp16", None)]
)
def test_a_small_model_agrees_with_float64(dtype, compute, extras):
    file = small_model(dtype, extras)
    logits = all_logits(llama.Llama(file, 150, compute, np.float32), SMALL_TOKENS, 147)
    np.testing.assert_allclose(logits, float64_logits(file, SMALL_TOKENS), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("dtype", "compute"), [("Q4_0", "int8"), ("bf16", "float32")])
def test_a_small_model_has_one_hash(dtype, compute):
    assert_one_hash(llama.Llama(small_model(dtype), 150, compute), SMALL_TOKENS)


def test_rope_tables_are_right_to_float32_at_any_position():
    cos, sin = llama.rope_tables(500_000.0, 8, 1.0, 131_072)[:, :131_072, 0]
    angles = np.arange(131_072)[:, None] * 500_000.0 ** -(np.arange(8) / 8)
    assert np.abs(cos + 1j * sin - np.exp(1j * angles)).max() < 2.0**-24


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("general.architecture", "qwen2", "Llama architecture"),
        ("llama.expert_count", 8, "dense"),
        ("llama.attention.causal", False, "not causal"),
        ("llama.rope.scaling.type", "yarn", "yarn"),
    ],
)
def test_other_models_are_refused(key, value, words):
    file = small_model()
    file.metadata[key] = value
    with pytest.raises(ValueError, match=words):
        llama.Llama(file, 8)


def test_a_weight_with_a_multiplier_is_refused():
    file = small_model()
    file["blk.0.ffn_up.scale"] = np.float32([2])
    with pytest.raises(ValueError, match="multiplier"):
        llama.Llama(file, 8)


def test_a_full_context_is_refused_and_the_model_goes_on():
    model = llama.Llama(small_model(), 5)
    expected = all_logits(model, SMALL_TOKENS[:5], 5)[-1:]
    model.length = 4
    with pytest.raises(ValueError, match="context of 5"):
        model(SMALL_TOKENS[4:6])
    assert_same_bits(model(SMALL_TOKENS[4:5]), expected)


VOCABULARY_KEYS = {"tokens": ["<s>", "</s>", "<pad>"], "bos_token_id": 0, "eos_token_id": 1}
TEMPLATES = {
    "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ pad_token }}": "<s>{{ é }}</s>",
    "{{ strftime_now('%Y')|int > 2000 }}": "True",
    "{% for n in range(5) %}{% if n == 2 %}{% break %}{% endif %}{{ n }}{% endfor %}": "01",
    "{% for n in range(3) %}{% if n == 1 %}{% continue %}{% endif %}{{ n }}{% endfor %}": "02",
    "{{ {'b': '<é>', 'a': tools}|tojson }}": '{"b": "<é>", "a": null}',
    "a {%- generation %}b{% endgeneration -%} c": "abc",
    "  {% if add_generation_prompt and tools is none %}\nyes{% endif %}": "yes",
}


@pytest.mark.parametrize(("template", "text"), TEMPLATES.items())
def test_a_chat_template_has_what_transformers_gives_it(template, text):
    pytest.importorskip("jinja2")
    assert llama.as_chat(template, "{{ é }}", VOCABULARY_KEYS) == text


@pytest.mark.full
def test_transformers_renders_those_templates_alike():
    render = pytest.importorskip("transformers.utils.chat_template_utils").render_jinja_template
    chats = [[{"role": "user", "content": "{{ é }}"}]]
    options = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
    for template, text in TEMPLATES.items():
        assert render(chats, chat_template=template, **options)[0] == [text]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ raise_exception('needs a system message') }}", "needs a system message"),
        ("{% if %}", "Expected an expression"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
    ],
)
def test_a_template_that_fails_says_why(template, words):
    pytest.importorskip("jinja2")
    with pytest.raises(ValueError, match=f"chat template fails: .*{words}"):
        llama.as_chat(template, "hello", VOCABULARY_KEYS)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """Gives the path of its GGUF in any type."""
    pytest.importorskip("huggingface_hub")
    folder = tmp_path_factory.mktemp("smollm2")

    def converted(dtype):
        if not (path := folder / f"{dtype}.gguf").exists():
            gg.checkpoint.convert(llama.download(), path, dtype)
        return path

    yield converted
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def encode():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(llama.download() / "tokenizer.json"))
    return lambda text: tokenizer.encode(text).ids


@pytest.mark.full
def test_the_ggufs_vocabulary_gives_the_tokenizers_own_ids(smollm2, encode):
    metadata = gg.checkpoint.open(smollm2("Q4_0")).metadata
    ours = llama.make_tokenizer({k.removeprefix("tokenizer.ggml."): v for k, v in metadata.items()})
    for text in (TEXT, "<|im_start|>user\nIt's  12345.6 ½ ², naïve 猫 🦙\r\n\t x<|im_end|>"):
        assert ours.encode(text).ids == encode(text)
        assert ours.decode(encode(text)) == text


@pytest.mark.full
def test_float32_logits_agree_with_transformers(smollm2, encode):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    reference = transformers.AutoModelForCausalLM.from_pretrained(llama.REPOSITORY).float()
    tokens = encode(TEXT)
    with torch.inference_mode():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    model = llama.Llama(gg.checkpoint.open(smollm2("BF16")), len(tokens), "float32", np.float32)
    error = np.abs(all_logits(model, tokens, len(tokens) - 2) - expected).max()
    print(f"largest error: {error:.2g}")
    assert error < 1e-3


@pytest.mark.full
@pytest.mark.parametrize(("dtype", "compute"), [("Q4_0", "int8"), ("BF16", "float32")])
def test_smollm2_has_one_hash(smollm2, encode, dtype, compute):
    model = llama.Llama(gg.checkpoint.open(smollm2(dtype)), 140, compute)
    assert_one_hash(model, encode(TEXT)[:140])


def sampled_text(path, count):
    """The model's own prose, which is the same in every run."""
    file, rng = gg.checkpoint.open(path), np.random.default_rng(0)
    vocabulary = {k.removeprefix("tokenizer.ggml."): v for k, v in file.metadata.items()}
    tokenizer, model = llama.make_tokenizer(vocabulary), llama.Llama(file, count)
    allowed = np.where(np.equal(vocabulary["token_type"], llama.CONTROL), -np.inf, 0)
    tokens = tokenizer.encode("The history of the bicycle begins").ids
    while len(tokens) < count:
        logits = model(tokens[model.length :])[0] + allowed
        tokens.append(int((logits + 0.8 * rng.gumbel(size=len(logits))).argmax()))
    return tokenizer.decode(tokens)


@pytest.mark.full
def test_int8_is_as_near_the_16_bit_model_as_llama_cpp(smollm2, tmp_path):
    tool = shutil.which("llama-perplexity")
    if tool is None:
        pytest.skip("needs llama-perplexity, from conda-forge's llama.cpp")
    (tmp_path / "text").write_text(sampled_text(smollm2("F16"), 540), "utf-8")

    def run(dtype, *options):
        command = [tool, "-m", smollm2(dtype), "-f", "text", "-c", "256", "--chunks", "2"]
        command += ["--kl-divergence-base", "base", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    def log_probabilities(dtype):
        """Of the second half of each chunk, as the tool counts."""
        model = llama.Llama(gg.checkpoint.open(smollm2(dtype)), 256)
        logits = np.concatenate([all_logits(model, chunk, 256)[128:-1] for chunk in chunks])
        return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)

    run("F16")
    # The file starts with a tag of 8 bytes and three counts, and then has the tokens.
    chunks = np.fromfile(tmp_path / "base", np.int32, 512, offset=20).reshape(2, 256).tolist()
    wanted, ratios = log_probabilities("F16"), {}
    for dtype in ("Q8_0", "Q4_0", "Q4_K_M"):
        # From 32 tokens on, a build with BLAS multiplies in float32, not in int8.
        report = run(dtype, "--kl-divergence", "--ubatch-size", "16")
        theirs = float(re.search(r"Mean +KLD: +([\d.]+)", report)[1])
        ours = (np.exp(wanted) * (wanted - log_probabilities(dtype))).sum(axis=1).mean()
        print(f"{dtype}: gg {ours:.5f}, llama.cpp {theirs:.5f}")
        ratios[dtype] = ours / theirs
    assert all(0 < ratio <= 1.05 for ratio in ratios.values()), ratios


@pytest.mark.full
def test_the_script_stands_alone(tmp_path, smollm2):
    for name in ("tokenizers", "jinja2"):
        pytest.importorskip(name)
    script = shutil.copy(llama.__file__, tmp_path / "my_llama.py")

    def run(*options):
        command = [sys.executable, script, "What is the capital of France?", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run().stdout.startswith("The capital of France is Paris.")  # Stopping is a near tie.
    assert run("--model", smollm2("F16")).stdout == "The capital of France is Paris.\n"
    assert run("--model", smollm2("Q4_0"), "--tokens", "4").stdout == "The capital of France\n"
    refused = run("--model", script)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
