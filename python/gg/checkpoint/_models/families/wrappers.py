"""What multimodal folders have around the text model."""

from gg.checkpoint._models.families.schema import Task

HEADS: dict[str, Task] = {
    "ForConditionalGeneration": "generates",
    "ForCausalLM": "generates",
    "Model": "embeds",
}
_MARKS = ("image", "video", "audio", "boi", "eoi", "boa", "eoa", "vision_start", "vision_end")
SETTINGS = {
    *("text_config", "vision_config", "audio_config", "mm_tokens_per_image", "spatial_merge_size"),
    *("vision_soft_tokens_per_image", "vision_feature_layer", "projector_hidden_act"),
    "multimodal_projector_bias",
    *(f"{mark}_token_{end}" for mark in _MARKS for end in ("id", "index")),
}
RENAMES = (
    (r"^language_model\.lm_head\.", "lm_head."),
    (r"^(model\.)?language_model\.(model\.)?", "model."),
)
_TOWERS = "vision_tower|visual|vision_embedder|audio_tower"
_PROJECTORS = "multi_modal_projector|embed_vision|embed_audio"
UNUSED = {
    rf"^(model\.)?({_TOWERS}|{_PROJECTORS})\.": (
        "they are for images or sound, and the result reads only text (llama.cpp's "
        "convert_hf_to_gguf.py --mmproj makes a file of them)"
    )
}
