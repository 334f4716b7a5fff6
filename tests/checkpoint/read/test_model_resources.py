"""Model files under the limits of a process, and at sizes where cost shows."""

import cProfile
import os
import pstats
import subprocess
import sys

import model_bytes as mb
import pytest
from model_makers import INDEX, gg_command, normal, refusal, run_gg, save, save_gguf, save_json

import gg.checkpoint
from processes import linux_only, run_python


def limit(name, amount):
    """Python that sets a limit, once NumPy's threads have taken their memory."""
    return (
        "import os, resource; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy\n"
        f"resource.setrlimit(resource.RLIMIT_{name}, ({amount}, {amount}))"
    )


def error_of_open(path, prelude):
    code = f"try: gg.checkpoint.open({str(path)!r})\nexcept OSError as error: print(error)"
    return run_python(f"import gg.checkpoint\n{prelude}\n{code}")


def test_more_shards_than_descriptors(tmp_path):
    names = [f"model-{number:05}-of-00300.safetensors" for number in range(1, 301)]
    for name in names:
        save(tmp_path / "m" / name, {name: normal(2)})
    save_json(tmp_path / "m" / INDEX, {"weight_map": {name: name for name in names}})
    prelude = limit("NOFILE", 256)
    for arguments in (["convert", tmp_path / "out", "--dtype=f16"], ["inspect", "--stats"]):
        result = run_gg(arguments[0], tmp_path / "m", *arguments[1:], prelude=prelude)
        assert (result.returncode, result.stderr) == (0, "")
    assert list(gg.checkpoint.open(tmp_path / "out" / names[-1])) == names[-1:]

    message = error_of_open(tmp_path / "m", prelude)
    if sys.version_info >= (3, 13):
        assert message == ""
    else:
        assert "the limit on open files is 256; raise it with ulimit -n" in message
        assert "-of-00300.safetensors" in message


@linux_only
@pytest.mark.parametrize("command", ["inspect", pytest.param("convert", marks=pytest.mark.full)])
def test_a_file_larger_than_the_address_space(tmp_path, command):
    path, prelude = tmp_path / "big", limit("AS", 2**30)
    path.write_bytes(mb.safetensors_bytes({"w": mb.entry("F64", [2**28], [0, 2**31])}))
    os.truncate(path, path.stat().st_size + 2**31)
    options = [tmp_path / "out", "--dtype=f16"] if command == "convert" else []
    result = run_gg(command, path, *options, prelude=prelude)
    assert (result.returncode, result.stderr) == (0, "")
    assert "2.0 GiB" in result.stdout
    (tmp_path / "out").unlink(missing_ok=True)

    message = error_of_open(path, prelude)
    assert "the limit on address space is 1.0 GiB; raise it with ulimit -v" in message
    assert str(path) in message


@linux_only
def test_a_header_that_does_not_fit_in_memory(tmp_path):
    path = tmp_path / "m"
    path.write_bytes(mb.safetensors_bytes(b'{"w": [' + b"[]," * 2_000_000 + b"[]]}"))
    prelude = limit("NOFILE", 256) + (
        "\nimport gg.checkpoint, gg._cli"
        "\nroom = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize() + 2**25"
        "\nresource.setrlimit(resource.RLIMIT_AS, (room, room))"
    )
    result = run_gg("inspect", path, prelude=prelude)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"gg inspect: {path}: out of memory (the limit on address space is ")
    assert result.returncode == 1


def test_a_limit_on_file_size_is_named(tmp_path):
    path = save(tmp_path / "m", {"w": normal(2**16)})
    result = run_gg("convert", path, tmp_path / "out", "--dtype=f16", prelude=limit("FSIZE", 1024))
    assert result.stderr.count("the limit on a file's size is 1.0 KiB") == 1
    assert str(tmp_path / "out") in result.stderr


def keys(count, pattern=b'"%x":0'):
    return b",".join(map(pattern.__mod__, range(count)))


@linux_only
@pytest.mark.parametrize(
    "make",
    [
        lambda: b"{" + keys(4_900_000) + b"}",
        *(
            pytest.param(make, marks=pytest.mark.full)
            for make in (
                lambda: '{"__metadata__":{"🙂":"",'.encode() + keys(4_900_000, b'"%x":""') + b"}}",
                lambda: b"{" + keys(4_900_000, b'"%x,:":0') + b"}",
                lambda: b"{" + keys(10, b'"%x":{' + keys(490_000) + b"}") + b"}",
                lambda: b'{"w":{"shape":{' + keys(2_000_000) + b"}}}",
            )
        ),
    ],
)
def test_millions_of_keys_are_refused_before_they_are_built(tmp_path, make):
    path = tmp_path / "m"
    path.write_bytes(mb.safetensors_bytes(make()))
    result = run_gg("inspect", path, prelude=limit("AS", 400 * 2**20))
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"gg inspect: {path}: too many keys in ")
    path.unlink()


def test_keys_are_counted_for_each_object(tmp_path, monkeypatch):
    monkeypatch.setattr("gg.checkpoint._common.limits.MAX_OBJECT_KEYS", 3)
    header = {"a": mb.entry(), "__metadata__": {"x": ":", "y": "{:::"}, "b": mb.entry("U8", [0])}
    header["b"]["data_offsets"] = [8, 8]
    (tmp_path / "m").write_bytes(mb.safetensors_bytes(header, bytes(8)))
    assert list(gg.checkpoint.open(tmp_path / "m")) == ["a", "b"]
    for place in (header, header["a"]):
        place["more"] = [{"k": 1}]
        (tmp_path / "m").write_bytes(mb.safetensors_bytes(header, bytes(8)))
        assert "keys in one object of the header: 4, and" in refusal(tmp_path / "m")
        del place["more"]


@pytest.mark.parametrize("layout", ["side by side", "nested"])
def test_the_work_is_linear_in_the_subfolders(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def calls(count):
        folder = root = tmp_path / str(count)
        save(root / "model.safetensors")
        for number in range(count):
            folder = (folder if layout == "nested" else root) / str(number)
            save(folder / "model.safetensors") if layout != "nested" else os.mkdir(folder)
        with cProfile.Profile() as profile:
            gg.checkpoint.convert(root, tmp_path / f"out{count}", "fp16")
        counts = {name: row[1] for (_, _, name), row in pstats.Stats(profile).stats.items()}
        # A path costs as much as it is long, so nested folders are judged by their listings.
        listings = sum(n for name, n in counts.items() if "scandir" in name or "listdir" in name)
        return listings if layout == "nested" else sum(counts.values())

    assert calls(150) < 11 * calls(15)


@pytest.mark.parametrize("make", [save, save_gguf])
def test_a_file_that_shrinks_while_its_statistics_are_read(tmp_path, make):
    path = make(tmp_path / "m", {"w": normal(2**19, dtype="f2")})
    prelude = f"""
import os, gg.cpu
def shrink_first(*arguments, cast=gg.cpu.cast):
    os.truncate({str(path)!r}, 4096)
    return cast(*arguments)
gg.cpu.cast = shrink_first
"""
    result = run_gg("inspect", path, "--stats", prelude=prelude)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert line.startswith(f"gg inspect: {path}: the file changed")


def test_a_gguf_header_of_many_reads(tmp_path):
    tokens = [f"token {number}" * (number % 7) + "." for number in range(40_000)]
    path = save_gguf(tmp_path / "m.gguf", {"w": normal(2)}, lambda w: w.add_token_list(tokens))
    assert gg.checkpoint.open(path).metadata["tokenizer.ggml.tokens"] == tokens


@linux_only
@pytest.mark.parametrize("command", ["diff", "inspect", "convert"])
def test_a_process_that_can_start_no_thread_at_all(tmp_path, command):
    path = save(tmp_path / "m", {name: normal(2, 32) for name in "abc"})
    rest = {"diff": [path], "inspect": ["--stats"], "convert": [tmp_path / "new", "--dtype=fp16"]}
    # Each thread's stack would be larger than all the address space.
    limited = ["sh", "-c", 'ulimit -s 8000000 && ulimit -v 6000000 && exec "$@"', "sh"]
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [*limited, *gg_command(command, path, *rest[command])],
        env=environment | {"GG_NUM_THREADS": "4"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
