"""The mixes, `pure`, `types` and general.file_type. test_llama_cpp.py asks llama-quantize."""

import gguf
import llama_folders as folders
import numpy as np
import pytest
from importance_files import save_even_importance
from llama_folders import gguf_types, gguf_values, read_gguf
from model_makers import normal, run_gg, save, save_gguf, stored

import gg.checkpoint

LAYERS = range(16)
MORE = [0, 1, 4, 7, 10, 13, 14, 15]
PARTS = ("attn_v", "attn_output", "ffn_down", "ffn_up")
# Not in the order of the layers, which is what the mixes go by.
TENSORS = {f"blk.{i}.{part}.weight": normal(2, 256) for part in PARTS for i in LAYERS[::-1]}
TENSORS["token_embd.weight"] = normal(2, 256)


@pytest.fixture
def convert(tmp_path):
    """Converts a Llama of 16 layers, and gives the types and the name of general.file_type."""

    def describe(writer):
        writer.add_block_count(16)
        writer.add_head_count(8)
        writer.add_head_count_kv(2)
        writer.add_file_type(0)

    def run(dtype, tensors=TENSORS, **options):
        source, result = save_gguf(tmp_path / "old.gguf", tensors, describe), tmp_path / "new.gguf"
        run.report = gg.checkpoint.convert(source, result, dtype, overwrite=True, **options)
        _, number = read_gguf(result)[0].get("general.file_type", (None, None))
        label = None if number is None else gguf.LlamaFileType(number).name.partition("_")[2]
        return gguf_types(result), label

    return run


def types_of(base, **raised):
    """`raised` maps a part to its types, each with the layers that have it."""
    types = dict.fromkeys(TENSORS, base) | {"token_embd.weight": "Q6_K"}
    for part, kinds in raised.items():
        types |= {f"blk.{i}.{part}.weight": kind for kind, layers in kinds.items() for i in layers}
    return types


def all_in(kind):
    return {kind: LAYERS}


MIXES = {
    "Q2_K": types_of(
        "Q2_K", attn_v=all_in("Q4_K"), attn_output=all_in("Q3_K"), ffn_down=all_in("Q3_K")
    ),
    "Q2_K_S": types_of("Q2_K", attn_v=all_in("Q4_K"), ffn_down={"Q4_K": [0, 1]}),
    "Q3_K_S": types_of("Q3_K"),
    "Q3_K_M": types_of(
        "Q3_K",
        attn_v=all_in("Q4_K") | {"Q5_K": [0, 1]},
        attn_output=all_in("Q4_K"),
        ffn_down=all_in("Q4_K") | {"Q5_K": [0]},
    ),
    "Q3_K_L": types_of("Q3_K", **dict.fromkeys(PARTS[:3], all_in("Q5_K"))),
    "Q4_K_S": types_of("Q4_K", attn_v={"Q5_K": range(4)}, ffn_down={"Q5_K": [0, 1]}),
    "Q4_K_M": types_of("Q4_K", attn_v={"Q6_K": MORE}, ffn_down={"Q6_K": MORE}),
    "Q5_K_S": types_of("Q5_K"),
    "Q5_K_M": types_of("Q5_K", attn_v={"Q6_K": MORE}, ffn_down={"Q6_K": MORE}),
    **{
        f: types_of(f, attn_v=all_in("Q5_K"), ffn_down={"Q5_K": [0, 1]})
        for f in ("IQ4_NL", "IQ4_XS")
    },
    **{format: types_of(format) for format in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q6_K")},
    **{name: dict.fromkeys(TENSORS, "Q8_0") for name in ("Q8_0", "MXFP4_MOE")},
}


@pytest.mark.parametrize("mix", MIXES)
def test_each_mix(convert, mix):
    assert convert(mix) == (MIXES[mix], mix)
    assert len(convert.report["warnings"]) == (mix == "Q2_K_S")


@pytest.mark.parametrize("format", ["Q3_K", "Q4_K", "Q5_K"])
def test_a_bare_k_format_is_its_medium_mix(convert, format):
    assert convert(format) == (MIXES[f"{format}_M"], f"{format}_M")
    assert convert.report["dtype"] == f"{format}_M"


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ("Q4_0", types_of("Q4_0", ffn_down={"Q4_1": [0, 1]})),
        ("Q5_0", types_of("Q5_0", ffn_down={"Q5_1": [0, 1]})),
        ("IQ4_XS", types_of("IQ4_XS", attn_v=all_in("Q5_K"))),
        ("Q2_K_S", MIXES["Q2_K_S"]),
    ],
)
def test_an_importance_matrix_changes_some_mixes(convert, tmp_path, mix, expected):
    matrix = save_even_importance(tmp_path / "i.gguf", TENSORS)
    assert convert(mix, importance=matrix) == (expected, mix)
    assert convert.report["warnings"] == []


def test_mxfp4_moe_is_for_the_experts(convert):
    tensors = {
        "blk.0.ffn_up_exps.weight": normal(2, 2, 32),
        "blk.0.ffn_up_shexp.weight": normal(2, 32),
    }
    types, label = convert("MXFP4_MOE", tensors)
    assert (list(types.values()), label) == (["MXFP4", "Q8_0"], "MXFP4_MOE")


@pytest.mark.parametrize(
    ("dtype", "base", "label"),
    [
        *((format, format, None) for format in ("Q2_K", "Q4_K", "IQ4_XS", "MXFP4")),
        ("Q4_K_M", "Q4_K", None),
        ("Q3_K", "Q3_K", "Q3_K_S"),
        ("Q5_K", "Q5_K", "Q5_K_S"),
        ("Q4_0", "Q4_0", "Q4_0"),
    ],
)
def test_a_pure_file_is_named_only_for_a_mix_that_it_is(convert, dtype, base, label):
    assert convert(dtype, pure=True) == (types_of(base), label)


def test_a_changed_mix_is_not_named_for_it(convert):
    up = "blk.3.ffn_up.weight"
    assert convert("Q4_K_M", keep=up) == (MIXES["Q4_K_M"] | {up: "F32"}, None)
    assert convert("Q4_K_M", types={up: "Q2_K"}) == (MIXES["Q4_K_M"] | {up: "Q2_K"}, None)
    assert convert("Q4_K_M", types={up: "Q4_K"}) == (MIXES["Q4_K_M"], "Q4_K_M")
    assert convert("F16", keep=up)[1] == "F16"
    assert convert("F16", types={"blk.*": "Q8_0"})[1] is None


def test_the_first_type_that_matches_wins_by_either_name(tmp_path):
    tensors = folders.save_model(tmp_path / "m")
    types = ["blk.0.ffn_down.*=bf16", "*.mlp.*=q5_0", "*.mlp.*=f32", "*attn_v*=Q4_K", "*norm*=F16"]
    options = [f"--type={each}" for each in (*types, "absent=Q8_0")]
    result = run_gg(
        "convert",
        tmp_path / "m",
        tmp_path / "m.gguf",
        "--dtype=Q8_0",
        *options,
        "--keep=blk.1.ffn_up.*",
    )
    assert result.returncode == 0
    found = gguf_types(tmp_path / "m.gguf")
    assert [found[f"blk.{i}.ffn_{x}.weight"] for i in (0, 1) for x in ("down", "up")] == [
        *("BF16", "Q5_0", "Q5_0", "F32")
    ]
    assert [found[f"blk.0.attn_{x}.weight"] for x in ("v", "q", "norm")] == ["Q5_0", "Q8_0", "F32"]
    values = gguf_values(read_gguf(tmp_path / "m.gguf")[1]["blk.0.ffn_up.weight"])
    np.testing.assert_allclose(values, tensors["model.layers.0.mlp.up_proj.weight"], atol=0.03)
    for words in (
        "5 tensors matched by --type",
        "2 tensors stored as Q5_0",
        "'absent' is given to no",
    ):
        assert words in result.stderr


def test_types_in_safetensors(tmp_path):
    source = save(tmp_path / "old.safetensors", {"a": normal(2), "b": normal(2), "c": np.arange(2)})
    result = tmp_path / "new.safetensors"
    gg.checkpoint.convert(source, result, "bf16", types={"[bc]": np.float16})
    assert {name: kind for name, (kind, _, _) in stored(result).items()} == {
        "a": "BF16",
        "b": "F16",
        "c": "I64",
    }


@pytest.mark.parametrize(
    ("name", "types", "error", "words"),
    [
        ("m.safetensors", {"*": "Q8_0"}, ValueError, "types names 'Q8_0', which only GGUF holds"),
        ("m.gguf", {"*": "Q4_K_M"}, ValueError, "'q4_k_m'; expected .* one block format: Q2_K"),
        ("m.gguf", ["*=Q4_K"], TypeError, "types must be a mapping"),
    ],
)
def test_bad_types(tmp_path, name, types, error, words):
    with pytest.raises(error, match=words):
        gg.checkpoint.convert(
            save(tmp_path / "old.safetensors"), tmp_path / name, "F16", types=types
        )
