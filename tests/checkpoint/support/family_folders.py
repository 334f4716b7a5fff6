"""Tiny folders in the forms that published models have, beyond what save_pretrained writes."""

import numpy as np
import tiny_models
from llama_folders import edit_json
from model_makers import read_json, save

import gg.checkpoint
from gg.checkpoint._models.families import FAMILIES

FAMILY = {family.model_type: family for family in FAMILIES}
SCORER = "AutoModelForSequenceClassification"

_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_QWEN_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "depth": 1,
    "num_heads": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
VISION = {
    "mistral": _VISION
    | {"model_type": "pixtral", "head_dim": 8, "image_size": 28, "patch_size": 14},
    "qwen3_5_text": _QWEN_VISION,
    "qwen3_5_moe_text": _QWEN_VISION,
    "gemma3_text": _VISION | {"image_size": 32, "patch_size": 2},
    "gemma4_text": _VISION
    | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4},
    "gemma4_unified_text": {
        "mm_embed_dim": 16,
        "output_proj_dims": 16,
        "mm_posemb_size": 4,
        "patch_size": 2,
    },
}


def save_wrapped(folder, family, **settings):
    """The family's multimodal model."""
    transformers = tiny_models.libraries()[1]
    text = tiny_models.settings_of(family) | settings | {"model_type": family.model_type}
    config = transformers.AutoConfig.for_model(
        family.wrapper.model_type, text_config=text, vision_config=dict(VISION[family.model_type])
    )
    model = tiny_models.random_model(config, "AutoModelForImageTextToText")
    model.save_pretrained(folder)
    tiny_models.save_tokenizer(folder, family)
    return model


def tensors_of(folder):
    with gg.checkpoint.open(folder) as file:
        return {name: np.array(tensor) for name, tensor in file.items()}


def save_mxfp4(folder, **settings):
    """gpt-oss with random codes for its experts. Returns the model with their values."""
    torch = tiny_models.libraries()[0]
    model = tiny_models.save_model(folder, FAMILY["gpt_oss"], **settings)
    tensors, rng = tensors_of(folder), np.random.default_rng(0)
    levels = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        codes = rng.integers(0, 16, (experts, outputs, inputs // 32, 32), np.uint8)
        powers = rng.integers(-6, -3, codes.shape[:-1])
        tensors[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        tensors[f"{name}_scales"] = (powers + 127).astype(np.uint8)
        values = np.ldexp(levels[codes], powers[..., None]).reshape(experts, outputs, inputs)
        model.get_parameter(name).copy_(torch.from_numpy(values).mT)
    save(folder / "model.safetensors", tensors, {"format": "pt"})
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return model


def convert(folder, dtype="F32", **options):
    """The file, and the warnings as one text."""
    path = folder.with_suffix(".gguf")
    report = gg.checkpoint.convert(folder, path, dtype, overwrite=True, **options)
    return path, "\n".join(report["warnings"])


def config_of(folder):
    return read_json(folder / "config.json")
