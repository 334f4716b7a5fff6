"""Fuzz a parser with atheris. Any further arguments go to libFuzzer.

    python tests/fuzz/fuzz_parser.py gguf -max_total_time=600

The parsers are safetensors, gguf, importance, config, tokenizer and scales.
The seeds and the properties are those of the mutation tests in tests/checkpoint.
"""

import inspect
import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "checkpoint/support"))
import conversion_properties
import parser_properties
from mutations import mutate_json

PARSERS = {
    **{name: (seeds, parser_properties.check) for name, seeds in parser_properties.SEEDS.items()},
    **conversion_properties.PARSERS,
}


def instrument_parsers():
    """Function by function, since an editable install's imports bypass atheris's import hook."""
    for name, module in list(sys.modules.items()):
        if name.startswith("gg.checkpoint."):
            for scope in (module, *filter(inspect.isclass, vars(module).values())):
                for function in filter(inspect.isfunction, vars(scope).values()):
                    if function.__code__.co_filename == module.__file__:
                        atheris.instrument_func(function)


def mutate_safetensors(data, max_size, seed):
    """Mostly mutate the JSON alone and mend its length, or few inputs would get past that."""
    end = 8 + int.from_bytes(data[:8], "little")
    room = max_size - 8 - len(data[end:])
    if seed % 4 == 0 or not 8 < end <= len(data) or room < end:
        return atheris.Mutate(data, max_size)
    header = atheris.Mutate(data[8:end], room)
    return len(header).to_bytes(8, "little") + header + data[end:]


def mutate_values(data, max_size, seed):
    """Mostly change one value of the JSON, since few changes of its bytes leave it valid."""
    try:
        changed = json.dumps(mutate_json(random.Random(seed), json.loads(data))).encode()
    except (ValueError, TypeError, IndexError, RecursionError):
        changed = data
    fresh = seed % 4 and changed != data and len(changed) <= max_size
    return changed if fresh else atheris.Mutate(data, max_size)


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in PARSERS:
        sys.exit(__doc__)
    program, format, *options = sys.argv
    seeds, check = PARSERS[format]
    mutator = {"custom_mutator": mutate_safetensors} if format == "safetensors" else {}
    if seeds[0].startswith(b"{"):
        mutator = {"custom_mutator": mutate_values}
    corpus = Path(tempfile.mkdtemp(prefix=f"gg-fuzz-{format}-"))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    arguments = [program, f"-artifact_prefix={corpus}/", "-max_len=4096", *options, str(corpus)]
    instrument_parsers()
    atheris.Setup(arguments, check, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
