"""Seeded mutations of valid files. tests/fuzz checks the same properties, guided by coverage."""

import json
import random

import conversion_properties
import model_bytes as mb
import parser_properties
import pytest
import safetensors
from model_makers import INDEX, read_json, save_json, save_sharded, stored
from mutations import mutate_bytes, mutate_json

import gg.checkpoint


@pytest.mark.parametrize("format", parser_properties.SEEDS)
def test_mutated_bytes(format):
    rng, seeds = random.Random(1), parser_properties.SEEDS[format]
    assert all(parser_properties.check(seed).format == format for seed in seeds)
    results = [parser_properties.check(mutate_bytes(rng, rng.choice(seeds))) for _ in range(5000)]
    assert 20 < sum(result is not None for result in results) < 4000


def test_mutated_headers_get_the_verdict_of_the_safetensors_library(tmp_path):
    rng, path = random.Random(2), tmp_path / "m"
    original = {
        "__metadata__": {"format": "pt"},
        "a": mb.entry("F32", [2, 1], [0, 8]),
        "b": mb.entry("F16", [1], [8, 10]),
        "c": mb.entry("U8", [0, 2], [10, 10]),
    }
    agreed = {True: 0, False: 0}
    for _ in range(1500):
        content = mb.safetensors_bytes(mutate_json(rng, original), bytes(range(10)))
        header = parser_properties.check(content)
        # We differ on purpose: an unknown type is listed, an empty tensor may lie anywhere in
        # the data, and one that NumPy can't shape is refused.
        if header and not all(entry.type.is_known for entry in header.tensors):
            continue
        try:
            theirs = safetensors.deserialize(content)
        except safetensors.SafetensorError:
            assert header is None, content
        else:
            if any(max(tensor["shape"], default=0) >= 2**56 for _, tensor in theirs):
                continue
            assert header is not None, content
            path.write_bytes(content)
            ours = {
                t.name: (t.type.name, t.shape, content[t.offset : t.offset + t.nbytes])
                for t in header.tensors
            }
            assert ours == stored(path)
        agreed[header is not None] += 1
    assert min(agreed.values()) > 100


@pytest.mark.parametrize("name", [INDEX, "config.json"])
def test_a_folder_with_mutated_json_is_converted_or_refused(tmp_path, name):
    rng, source = random.Random(3), tmp_path / "model"
    save_sharded(source)
    save_json(source / "config.json", {"dtype": "float32", "text_config": {"dtype": "float32"}})
    original, converted = read_json(source / name), 0
    for number in range(60):
        text = json.dumps(mutate_json(rng, original)).encode()
        (source / name).write_bytes(mutate_bytes(rng, text) if number % 2 else text)
        result = tmp_path / str(number)
        try:
            gg.checkpoint.convert(source, result, "fp16")
        except ValueError as error:
            message = str(error)
        else:
            converted += 1
            assert gg.checkpoint.open(result)["head"].dtype == "float16"
            continue
        assert message.startswith(str(source))
        assert message.isprintable()
        assert not result.exists()
    assert 5 < converted < 55


@pytest.mark.parametrize("name", conversion_properties.PARSERS)
def test_mutated_inputs_of_a_conversion(name):
    rng, (seeds, check) = random.Random(4), conversion_properties.PARSERS[name]
    assert all(map(check, seeds))
    accepted = 0
    for _ in range(1500):
        seed = rng.choice(seeds)
        if seed.startswith(b"{"):
            accepted += check(json.dumps(mutate_json(rng, json.loads(seed))).encode())
        else:
            accepted += check(mutate_bytes(rng, seed))
    assert 20 < accepted < 1400
