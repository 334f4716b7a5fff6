"""LoRA adapters as PEFT saves them, made without it."""

from model_makers import normal, save, save_json

UP, EMBEDDING = "model.layers.1.mlp.up_proj", "model.embed_tokens"
FACTORS = {f"{UP}.lora_A.weight": normal(4, 32), f"{UP}.lora_B.weight": normal(64, 4, seed=1)}


def save_adapter(folder, tensors=FACTORS, **fields):
    save(
        folder / "adapter_model.safetensors",
        {f"base_model.model.{n}": t for n, t in tensors.items()},
    )
    config = {"peft_type": "LORA", "r": 4, "lora_alpha": 2, "target_modules": ".*"} | fields
    if "target_modules" not in fields:
        config["target_modules"] = sorted({name.partition(".lora_")[0] for name in tensors})
    return save_json(folder / "adapter_config.json", config).parent
