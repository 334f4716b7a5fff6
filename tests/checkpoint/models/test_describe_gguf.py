"""From a GGUF back to transformers' terms. test_no_setting_is_ignored.py runs gg's own files so."""

import gguf
import numpy as np
import pytest
import tiny_models
from llama_folders import END, START, save_model
from llama_probe import llama_cpp  # noqa: F401
from model_makers import normal

import gg.checkpoint
from gg.checkpoint._models.loading import describe

DIVISORS = "rope_freqs.weight"


@pytest.fixture
def edited(tmp_path):
    """A Llama's file with other keys and tensors. None removes one."""

    def write(keys=(), tensors=(), **config):
        write.source = save_model(tmp_path / "model", head_dim=8, **config)
        gg.checkpoint.convert(tmp_path / "model", tmp_path / "ours.gguf", "F32", overwrite=True)
        with gg.checkpoint.open(tmp_path / "ours.gguf") as file:
            parts = (dict(file) | dict(tensors), file.metadata | dict(keys))
            tensors, keys = ({k: v for k, v in part.items() if v is not None} for part in parts)
            gg.checkpoint.save(tmp_path / "m.gguf", tensors, metadata=keys, overwrite=True)
        return tmp_path / "m.gguf"

    return write


def described(path):
    file = gg.checkpoint.open(path)
    return describe(file.metadata, file, file.__getitem__, path)


def test_every_tensor_comes_back_under_its_name(edited):
    path = edited(attention_bias=True)
    model, file = described(path), {t.name: t.data for t in gguf.GGUFReader(path).tensors}
    back = {name: origin.read(file.__getitem__) for name, origin in model.tensors.items()}
    np.testing.assert_equal(back, edited.source)
    assert model.zeros == {f"model.layers.{n}.self_attn.o_proj.bias": (32,) for n in range(2)}
    assert (model.config["attention_bias"], model.config["mlp_bias"]) == (True, False)
    assert (model.config["rms_norm_eps"], model.pooling) == (1e-5, None)


def test_keys_that_other_converters_leave_out_or_add(edited):
    keys = {"llama.vocab_size": None, "llama.rope.freq_base": None, "llama.expert_count": 0}
    keys |= {"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 4.0}
    keys |= {"llama.attention.value_length": None, "llama.pooling_type": 3}
    model = described(edited(keys, {"output.weight": None}))
    assert model.config["rope_parameters"] == {"rope_type": "default", "rope_theta": 10000}
    assert (model.config["vocab_size"], model.config["tie_word_embeddings"]) == (262, True)
    assert model.pooling == "lasttoken"


def test_stop_tokens_and_sampling(edited):
    keys = {"tokenizer.ggml.eos_token_id": 7, "tokenizer.ggml.eom_token_id": 8}
    keys |= {"general.sampling.top_k": -1, "general.sampling.temp": 0.7}
    expected = {"bos_token_id": START, "eos_token_id": [7, 8, END], "pad_token_id": None}
    sampling = {"do_sample": True, "temperature": 0.7, "top_k": 0}
    assert described(edited(keys)).generation == expected | sampling
    assert described(edited(keys | {"general.sampling.temp": 0.0})).generation == expected


def test_llama_3s_divisors_come_back_as_its_settings(edited):
    rope = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 32.0}
    rope |= {"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}
    assert described(edited(rope_parameters=rope)).config["rope_parameters"] == rope


@pytest.mark.parametrize(
    ("keys", "tensors", "words"),
    [
        ({"general.architecture": "gemma"}, {}, "its architecture is 'gemma'"),
        ({"general.architecture": None}, {}, "general.architecture is missing"),
        ({"general.type": "adapter"}, {}, "general.type is 'adapter'"),
        ({"llama.block_count": None}, {}, "block_count is missing"),
        ({"llama.block_count": 2**30}, {}, "the limit is 512"),
        ({"llama.block_count": 1}, {}, "no place for 'blk.1."),
        ({"llama.expert_used_count": 2}, {}, "expert_used_count is 2"),
        ({"llama.expert_count": 8}, {}, "expert_used_count is missing"),
        ({"llama.pooling_type": 4}, {}, "pooling_type is 4"),
        ({"llama.attention.scale": 0.5}, {}, "'attention.scale'"),
        ({"llama.rope.scaling.attn_factor": 2.0}, {}, "attn_factor is 2"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "'longrope'"),
        ({"llama.rope.dimension_count": 4}, {}, "rope.dimension_count is 4"),
        ({"prism.hadamard.version": 1}, {}, "'prism.hadamard.version'"),
        ({"llama.feed_forward_length": 8}, {}, "has the shape [64, 32]"),
        ({}, {"blk.0.ffn_up.scale": normal(2)}, "has the shape [2]; expected [1]"),
        ({}, {"blk.0.ffn_norm.scale": normal(1)}, "no place for 'blk.0.ffn_norm.scale'"),
        ({}, {"blk.1.attn_norm.weight": None}, "needs the tensor 'blk.1.attn_norm.weight'"),
        ({}, {"token_embd.weight": None}, "needs the tensor 'token_embd.weight'"),
        ({}, {DIVISORS: np.zeros(4, np.float32)}, "must hold 4 positive numbers"),
    ],
)
def test_what_transformers_would_compute_otherwise_is_refused(edited, keys, tensors, words):
    path = edited(keys, tensors)
    with pytest.raises(ValueError, match=r"m\.gguf: ") as caught:
        described(path)
    assert words in str(caught.value)


@pytest.mark.full
@pytest.mark.parametrize(
    ("keys", "tensors"),
    [
        ({"llama.rope.scale_linear": 3.0}, {}),
        ({"llama.rope.scaling.factor": 3.0}, {DIVISORS: np.float32([1, 5, 0.5, 2])}),
        ({"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 3.0}, {}),
        ({"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 3.0}, {}),
        ({"llama.attention.sliding_window": 4}, {}),
        ({}, {"blk.1.attn_k.bias": normal(16), "blk.0.ffn_down.bias": normal(32)}),
    ],
)
def test_a_file_that_gg_would_not_write_gives_llama_cpps_logits(edited, llama_cpp, keys, tensors):  # noqa: F811
    loud = {f"blk.{n}.attn_norm.weight": np.full(32, 2, np.float32) for n in range(2)}
    path = edited(keys, tensors | loud)
    run = llama_cpp(path, tiny_models.TEXT[:100])
    ours = tiny_models.logits(tiny_models.load_gguf(path), run.ids)
    np.testing.assert_allclose(ours, run.output, rtol=0, atol=1e-4)
