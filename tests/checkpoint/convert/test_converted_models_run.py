"""A converted model loads in its own library, and gives the outputs of its source."""

import shutil

import pytest
from model_makers import read_json, save_json

import gg.checkpoint

pytestmark = [
    pytest.mark.full,
    # These libraries warn of each other's deprecations.
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

# Half a unit in the last place, relative to the value.
ROUNDING = {"float16": 2**-11, "bfloat16": 2**-8}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def convert(source, result, dtype):
    report = gg.checkpoint.convert(source, result, dtype)
    assert report["warnings"] == []
    return result


def assert_same_model(torch, run, source, converted, dtype):
    """Both are loaded as float32, so only the weights' rounding sets them apart."""
    before, after = run(source), run(converted)
    error = float((after - before).norm() / before.norm())
    assert 0 < error < 16 * ROUNDING[dtype]
    # Rounded by torch, the source's weights are the converted ones.
    for module in source.components.values() if hasattr(source, "components") else [source]:
        for parameter in module.parameters() if isinstance(module, torch.nn.Module) else ():
            parameter.copy_(parameter.to(getattr(torch, dtype)))
    torch.testing.assert_close(run(source), after, rtol=1e-4, atol=1e-4 * float(after.abs().max()))


def tiny_pipeline(diffusers, transformers):
    """Stable Diffusion, whose parts belong to two libraries."""
    unet = diffusers.UNet2DConditionModel(
        sample_size=32,
        block_out_channels=(32,),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        cross_attention_dim=32,
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    ids = {"vocab_size": 512, "bos_token_id": 0, "eos_token_id": 2}
    text = transformers.CLIPTextConfig(num_hidden_layers=2, **sizes, **ids)
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(32,)),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=None,
        unet=unet,
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def test_a_diffusers_model(tmp_path, torch):
    load = pytest.importorskip("diffusers").AutoencoderKL
    load(block_out_channels=(32,)).save_pretrained(tmp_path / "old")
    convert(tmp_path / "old", tmp_path / "new", "bfloat16")
    old, new = (load.from_pretrained(tmp_path / name) for name in ("old", "new"))
    image = torch.randn(1, 3, 8, 8)
    assert_same_model(torch, lambda model: model(image).sample, old, new, "bfloat16")


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_a_diffusers_pipeline(tmp_path, torch, variant):
    diffusers, transformers = pytest.importorskip("diffusers"), pytest.importorskip("transformers")
    options = {"variant": variant, "max_shard_size": "100KB"} if variant else {}
    tiny_pipeline(diffusers, transformers).save_pretrained(tmp_path / "old", **options)
    convert(tmp_path / "old", tmp_path / "new", "float16")
    assert len(list((tmp_path / "new").glob("*/*.index.fp16.json"))) == (3 if variant else 0)

    def run(pipeline):
        prompt = pipeline.text_encoder(torch.tensor([[0, 5, 9, 2]])).last_hidden_state
        noise = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0))
        settings = {"num_inference_steps": 2, "guidance_scale": 1, "output_type": "pt"}
        return pipeline(prompt_embeds=prompt, latents=noise, height=8, width=8, **settings).images

    load = diffusers.DiffusionPipeline.from_pretrained
    options = {"variant": variant, "tokenizer": None, "dtype": torch.float32}
    old, new = (load(tmp_path / name, **options) for name in ("old", "new"))
    assert_same_model(torch, run, old, new, "float16")


@pytest.mark.parametrize("dense_format", ["safetensors", "bin"])
def test_a_sentence_transformer_with_a_dense_layer(tmp_path, torch, dense_format):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.base.modules import Dense

    model = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    dense = Dense(384, 32)
    model.append(dense)
    model.save(str(tmp_path / "old"), create_model_card=False)
    (folder,) = (tmp_path / "old").glob("*_Dense")
    if dense_format == "bin":  # as in LaBSE and other early models
        (folder / "model.safetensors").unlink()
        dense.save(str(folder), safe_serialization=False)
    report = gg.checkpoint.convert(tmp_path / "old", tmp_path / "new", "float16")
    assert len(report["warnings"]) == (dense_format == "bin")
    assert read_json(tmp_path / "new" / folder.name / "config.json") == read_json(
        folder / "config.json"
    )

    sentences = ["The capital of France is Paris.", "Kernels for low-precision arrays."]
    before = model.encode(sentences, convert_to_tensor=True)
    converted = library.SentenceTransformer(str(tmp_path / "new"), device="cpu")
    after = converted.encode(sentences, convert_to_tensor=True)
    assert (after.dtype, after.shape) == (torch.float16, (2, 32))
    assert (after - before).norm() < 16 * ROUNDING["float16"] * before.norm()


def download(model):
    hub = pytest.importorskip("huggingface_hub")
    return hub.snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def load_both(torch, loader, source, result, dtype):
    assert loader.from_pretrained(result, dtype="auto").dtype == getattr(torch, dtype)
    return [loader.from_pretrained(folder, dtype=torch.float32) for folder in (source, result)]


def test_whisper(tmp_path, torch):
    transformers = pytest.importorskip("transformers")
    source = download("openai/whisper-tiny")
    result = convert(source, tmp_path / "new", "bfloat16")
    processor = transformers.AutoProcessor.from_pretrained(result)
    tone = torch.sin(torch.arange(16_000) * 0.17).numpy()
    inputs = processor(tone, sampling_rate=16_000, return_tensors="pt")
    inputs["decoder_input_ids"] = torch.tensor([processor.tokenizer("Hello there").input_ids])
    old, new = load_both(torch, transformers.AutoModelForSpeechSeq2Seq, source, result, "bfloat16")
    assert_same_model(torch, lambda model: model(**inputs).logits, old, new, "bfloat16")
    shutil.rmtree(result)


def test_flan_t5(tmp_path, torch):
    transformers = pytest.importorskip("transformers")
    source = download("google/flan-t5-small")
    result = convert(source, tmp_path / "new", "bfloat16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(result)
    inputs = tokenizer("Translate to German: Good morning.", return_tensors="pt")
    old, new = load_both(torch, transformers.AutoModelForSeq2SeqLM, source, result, "bfloat16")
    answer = old.generate(**inputs, max_new_tokens=8)
    assert torch.equal(new.generate(**inputs, max_new_tokens=8), answer)
    inputs["decoder_input_ids"] = answer
    assert_same_model(torch, lambda model: model(**inputs).logits, old, new, "bfloat16")
    shutil.rmtree(result)


def test_transformers_loads_the_weights_that_the_configuration_names(tmp_path, torch):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2)
    for name in ("old", "other"):
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / name)
    (tmp_path / "other" / "model.safetensors").rename(tmp_path / "old" / "other.safetensors")
    path = tmp_path / "old" / "config.json"
    save_json(path, read_json(path) | {"transformers_weights": "other.safetensors"})
    gg.checkpoint.convert(tmp_path / "old", tmp_path / "new", "float16")
    loader, ids = transformers.AutoModelForCausalLM, torch.tensor([[1, 2, 3]])
    old, new = load_both(torch, loader, tmp_path / "old", tmp_path / "new", "float16")
    assert_same_model(torch, lambda model: model(ids).logits, old, new, "float16")
