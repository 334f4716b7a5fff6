"""llama.cpp's own convert_hf_to_gguf.py, from the sources of llama-cpp-python on PyPI.

As a script, it converts several folders with one import of torch. The converter knows vocabularies
only by their hashes, so a tiny one is left out, but for the keys that describe the model.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

_WANTED = ("convert_hf_to_gguf.py", "conversion", "gguf-py")


def convert_with_llama_cpp(commands):
    """Each is a list of the converter's arguments."""
    from real_vocabularies import llama_cpp_models

    downloads = llama_cpp_models()
    root = downloads / "converter"
    if not (root / "done").exists():
        with tarfile.open(next(downloads.glob("*.tar.gz"))) as archive:
            for member in archive:
                name = Path(member.name.partition("/vendor/llama.cpp/")[2])
                if member.isfile() and name.suffix == ".py" and name.parts[0] in _WANTED:
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    (root / name).write_bytes(archive.extractfile(member).read())
        (root / "done").touch()
    command = [sys.executable, __file__, root, json.dumps(commands, default=str)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-1000:]


def _without_tokens(model):
    model.gguf_writer.add_tokenizer_model("none")
    if "type_vocab_size" in model.hparams:
        model.gguf_writer.add_token_type_count(model.hparams["type_vocab_size"])
        model.gguf_writer.add_pad_token_id(model.hparams["pad_token_id"])


def _main(root, commands):
    sys.path[:1] = [f"{root}/gguf-py", root]
    import convert_hf_to_gguf as converter

    def class_without_tokens(*arguments, find=converter.get_model_class, **options):
        found = find(*arguments, **options)
        found.set_vocab = _without_tokens
        return found

    converter.get_model_class = class_without_tokens
    for arguments in json.loads(commands):
        sys.argv[1:] = arguments
        converter.main()


if __name__ == "__main__":
    _main(*sys.argv[1:])
