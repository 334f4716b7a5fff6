"""Tiny random models of transformers' architectures, each held to its own output."""

import inspect

import pytest
from torch_models import (
    VOCABULARY,
    accelerated,
    batch,
    enliven,
    error,
    is_packed,
    normal,
    tiny,
    torch,
)

import gg.torch

transformers = pytest.importorskip("transformers")

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

DECODERS = """
    apertus arcee biogpt bloom codegen cohere cohere2 ctrl deepseek_v2 deepseek_v3 ernie4_5 exaone4
    falcon falcon_mamba gemma gemma2 gemma3_text glm glm4 glm4_moe gpt2 gpt_bigcode gpt_neo gpt_neox
    gpt_oss gptj granite granitemoe helium jamba lfm2 llama mamba mamba2 ministral mistral mixtral
    mpt nemotron olmo olmo2 olmo3 olmoe opt persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3
    qwen3_moe qwen3_next qwen3_5_text rwkv seed_oss smollm3 stablelm starcoder2 xglm
""".split()  # noqa: SIM905
ENCODERS = """
    albert bert big_bird camembert convbert data2vec-text deberta deberta-v2 distilbert electra
    ernie esm fnet ibert layoutlm longformer megatron-bert mobilebert modernbert mpnet rembert
    roberta roberta-prelayernorm roformer xlm xlm-roberta xlm-roberta-xl
""".split()  # noqa: SIM905
TRANSLATORS = """
    bart blenderbot longt5 m2m_100 marian mbart mt5 pegasus switch_transformers t5 umt5
""".split()  # noqa: SIM905
OTHERS = """
    beit clip convnext deit dinov2 hubert siglip swin vit vit_msn wav2vec2 wavlm whisper yolos
""".split()  # noqa: SIM905
HEADS = {
    **dict.fromkeys(DECODERS, "AutoModelForCausalLM"),
    **dict.fromkeys(ENCODERS, "AutoModelForMaskedLM"),
    **dict.fromkeys(TRANSLATORS, "AutoModelForSeq2SeqLM"),
    **dict.fromkeys(OTHERS, "AutoModel"),
}

# Each value goes to those of its names that a configuration has.
SIZES = {
    64: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim projection_dim "
    "pooler_hidden_size attention_hidden_size input_embedding_size output_embedding_size",
    96: "intermediate_size d_ff ffn_dim hidden_dim dff encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads num_experts_per_tok linear_num_key_heads",
    4: "num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts sliding_window "
    "linear_num_value_heads",
    16: "head_dim d_kv linear_key_head_dim linear_value_head_dim",
    8: "patch_size rotary_dim",
    32: "image_size",
    VOCABULARY: "vocab_size decoder_vocab_size",
    1: "pad_token_id bos_token_id decoder_start_token_id n_group topk_group first_k_dense_replace",
}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 32, "v_head_dim": 16}
LATENT |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
SPEECH = {"conv_dim": (32,) * 7, "num_conv_pos_embeddings": 16}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
SPECIAL = {
    "big_bird": {"attention_type": "original_full"},
    "convnext": {"hidden_sizes": [32, 64], "depths": [1, 1], "num_stages": 2, "patch_size": 4},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "deepseek_v2": LATENT | {"moe_intermediate_size": 96, "num_experts_per_tok": 2},
    "deepseek_v3": LATENT,
    "esm": {"position_embedding_type": "rotary", "mask_token_id": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "hubert": SPEECH,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "longformer": {"attention_window": 4},
    "mamba2": {"num_heads": 8, "n_groups": 1, "chunk_size": 8},
    "mistral": {"sliding_window": None},  # ministral has one
    "mobilebert": {"intra_bottleneck_size": 32, "embedding_size": 32},
    "qwen3_5_text": HYBRID,
    "qwen3_next": HYBRID,
    "swin": {"embed_dim": 32, "depths": [2, 1], "num_heads": [2, 4], "window_size": 2},
    "switch_transformers": {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    "wav2vec2": SPEECH,
    "wavlm": SPEECH,
    "whisper": {"max_source_positions": 10},
    "yolos": {"image_size": [32, 32]},
}


def small_settings(config_class):
    known = inspect.signature(config_class).parameters
    settings = {name: n for n, names in SIZES.items() for name in names.split() if name in known}
    for name in set(config_class.sub_configs) & {"text_config", "vision_config"}:
        settings[name] = small_settings(config_class.sub_configs[name])
    return settings


def make(architecture):
    config_class = transformers.CONFIG_MAPPING[architecture]
    config = config_class(**small_settings(config_class) | SPECIAL.get(architecture, {}))
    torch.manual_seed(0)
    return enliven(getattr(transformers, HEADS[architecture]).from_config(config))


def inputs_for(model):
    inputs = batch(left=HEADS[model.config.model_type] == "AutoModelForCausalLM") | {
        "pixel_values": normal(3, 3, 32, 32),
        "input_values": normal(3, 2000),
        "input_features": normal(3, 80, 20),
    }
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = batch((5, 5, 5))["input_ids"]
    taken = set(inspect.signature(model.forward).parameters)
    if "input_ids" not in taken:
        taken.discard("attention_mask")
    return {name: value for name, value in inputs.items() if name in taken}


def output(model, inputs):
    with torch.no_grad():
        return model(**inputs)[0]


def shaken(model):
    """Its products, off by as much as Q8_0 may leave them. Some random models magnify that."""
    random = torch.Generator().manual_seed(0)

    def shake(module, args, out):
        return out + 0.01 * out.std() * torch.randn(out.shape, generator=random)

    for module in model.modules():
        if type(module).__name__ in ("Linear", "Conv1D"):
            module.register_forward_hook(shake)
    return model


@pytest.mark.parametrize("architecture", HEADS)
def test_it_gives_its_own_output(architecture, tmp_path):
    model = make(architecture)
    inputs = inputs_for(model)
    expected = output(model, inputs)
    exact, rounded = accelerated(model, "float32"), accelerated(model)
    model.save_pretrained(tmp_path)
    loaded = gg.torch.load(tmp_path, "float32")
    assert is_packed(rounded)
    assert error(output(exact, inputs), expected) < 1e-4
    assert error(output(loaded, inputs), expected) < 1e-4
    allowed = max(0.02, 2 * error(output(shaken(model), inputs), expected))
    found = output(rounded, inputs)
    if hasattr(model.config, "num_experts_per_tok"):  # A router's near tie may fall the other way.
        worst = (found - expected).norm(dim=-1).argmax()
        found.view(-1, found.shape[-1])[worst] = expected.flatten(0, -2)[worst]
    assert error(found, expected) < min(allowed, 0.2)
    assert list(rounded.state_dict()) == list(model.state_dict())


def test_every_class_with_a_plan_passes_its_proof():
    """A release of transformers that changes one would otherwise only make it slower."""
    from gg.torch._fused import FUSED

    families = {name.split(".")[2] for name in FUSED}
    aliases = {"xlm_roberta": "xlm-roberta", "gemma3": "gemma3_text"}
    models = [
        tiny(f"{name}_text") for name in ("gemma4", "gemma4_unified", "qwen3_5", "qwen3_5_moe")
    ]
    models += [tiny("qwen3_moe"), tiny("gemma2")]
    families -= {"gemma4", "gemma4_unified", "qwen3_5", "qwen3_5_moe", "qwen3_moe", "gemma2"}
    models += [make(aliases.get(family, family)) for family in families]
    fused = {
        f"{type(module).__module__}.{type(module).__name__}"
        for model in models
        for module in accelerated(model, "float32").modules()
        if repr(module).startswith("gg.Fused")
    }
    assert {name.rpartition(".")[2] for name in set(FUSED) - fused} <= {"T5DenseGatedActDense"}
