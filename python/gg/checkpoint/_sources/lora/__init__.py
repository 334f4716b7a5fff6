"""PEFT's LoRA adapters, merged into the weights that they were trained on."""
