"""`overwrite` replaces an earlier result and nothing else, and without it nothing is replaced."""

import errno
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_folders import save_model
from model_makers import INDEX, normal, run_gg, save, save_gguf, save_json, save_sharded, tree

import gg.checkpoint
from gg.checkpoint import convert
from gg.checkpoint._write import staging
from gg.checkpoint._write.destination import Destination
from gg.checkpoint._write.output import new_results


@pytest.fixture
def src(tmp_path):
    save_sharded(tmp_path / "src")
    return tmp_path / "src"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the user's {name}")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "other",
    [
        *(
            "notes.txt",
            ".env",
            ".git/HEAD",
            "llama/config.json",
            "model.gguf",
            "config.safetensors",
        ),
        *("tuned-00001-of-00002.safetensors", "model.fp16-00001-of-00002.safetensors"),
        *("pytorch_model.bin.index.json", "model-00001-of-00003.safetensors/inside"),
    ],
)
def test_a_folder_that_holds_anything_else_is_refused(src, out, other, overwrite):
    put(out, "config.json", other)
    before = tree(out)
    with pytest.raises(FileExistsError, match="only an earlier result") as caught:
        convert(src, out, "fp16", overwrite=overwrite)
    assert f"it holds '{other.partition('/')[0]}" in str(caught.value)
    assert tree(out) == before
    assert sorted(os.listdir(out.parent)) == ["out", "src"]


def test_a_script_that_names_its_folder_of_models(src, out):
    put(out, "llama/model.safetensors", "notes.txt")
    before = tree(out)
    result = run_gg("convert", src, f"{out}/", "--dtype", "fp16", "--overwrite")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, tree(out)) == (1, before)
    assert line.endswith(f"it holds 'llama/', 'notes.txt'. To convert into it, name {out}/src")


@pytest.mark.parametrize("names", [(), ("config.json",), ("thesis.tex",)])
def test_the_working_folder_is_never_replaced(monkeypatch, src, out, names):
    put(out, *names)
    monkeypatch.chdir(out)
    with pytest.raises(FileExistsError, match="To convert into it"):
        convert(src, ".", "fp16", overwrite=True)
    assert sorted(os.listdir()) == list(names)


def test_a_link_with_a_slash_names_its_folder(tmp_path, src, out):
    put(out, "notes.txt")
    (tmp_path / "models").symlink_to(out)
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        convert(src, f"{tmp_path}/models/", "fp16", overwrite=True)
    assert (tmp_path / "models").is_symlink()


def test_a_folder_does_not_replace_a_file(src, out):
    put(out, "notes")
    with pytest.raises(FileExistsError, match="it is a file"):
        convert(src, out / "notes", "fp16", overwrite=True)
    assert tree(out) == {"notes": b"the user's notes"}


@pytest.mark.parametrize("is_sharded", [False, True])
def test_an_earlier_results_shards_and_index_go(tmp_path, src, out, is_sharded):
    put(out, "config.json", INDEX, *(f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)))
    if not is_sharded:
        src = save(tmp_path / "whole" / "model.safetensors").parent
        save_json(src / "config.json", {})
    convert(src, out, "fp16", overwrite=True)
    assert sorted(os.listdir(out)) == sorted(os.listdir(src))


def test_so_does_its_only_shard(src, out):
    put(out, "config.json", "model.safetensors")
    convert(src, out, "fp16", overwrite=True)
    assert sorted(os.listdir(out)) == sorted(os.listdir(src))


def test_a_file_that_arrives_during_the_work_is_spared(monkeypatch, src, out):
    monkeypatch.setattr(os, "fsync", lambda descriptor: put(out, "notes.txt"))
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        convert(src, out, "fp16", overwrite=True)
    assert list(tree(out)) == ["notes.txt"]


def test_a_gguf_may_lie_in_its_source_folder(tmp_path):
    folder = tmp_path / "model"
    save_model(folder)
    before = tree(folder)
    convert(folder, tmp_path / "beside.gguf", "Q8_0")
    for overwrite in (False, True):
        convert(folder, folder / "model.gguf", "Q8_0", overwrite=overwrite)
    assert tree(folder) == before | {"model.gguf": (tmp_path / "beside.gguf").read_bytes()}


def test_but_not_in_place_of_the_folders_own(out):
    path = save_gguf(out / "model.gguf", {"w": normal(2, 32)})
    with pytest.raises(ValueError, match="the source"):
        convert(out, path, "Q8_0", overwrite=True)


def no_links(*arguments):
    raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))


@pytest.mark.parametrize("kind", ["file", "file, without links", "folder"])
def test_of_two_that_finish_at_once_one_gives_way(monkeypatch, tmp_path, out, kind):
    """Both have found the place vacant for the last time before either moves."""
    together, restrict = threading.Barrier(2, timeout=60), staging.restrict
    monkeypatch.setattr(staging, "restrict", lambda *a: (restrict(*a), together.wait()))
    if "links" in kind:
        monkeypatch.setattr(os, "link", no_links)
    dst = out / ("m" if kind == "folder" else "m.safetensors")

    def write(name):
        if kind == "folder":
            source = save(tmp_path / name / "model.safetensors", {name: normal(2)}).parent
            convert(source, dst, "fp16")
        else:
            gg.checkpoint.save(dst, {name: normal(2)})

    with ThreadPoolExecutor(2) as pool:
        runs = {name: pool.submit(write, name) for name in "ab"}
    errors = {name: run.exception() for name, run in runs.items()}
    (winner,) = gg.checkpoint.open(dst)
    assert errors.pop(winner) is None
    assert [type(error) for error in errors.values()] == [FileExistsError]
    assert os.listdir(out) == [dst.name]


def test_only_an_attempt_that_may_be_dead_gets_a_warning(monkeypatch, out):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    path = out / "m.gguf"
    with new_results(Destination([path], True), 0, pytest.fail) as (running,):
        running.touch()
        gg.checkpoint.save(path, {})
        monkeypatch.setattr("fcntl.flock", no_locks)
        with pytest.warns(UserWarning, match="is another attempt's"):
            gg.checkpoint.save(path, {}, overwrite=True)


def parts(count, text):
    return {f"m-0000{n + 1}-of-0000{count}.gguf": text for n in range(count)}


def write_parts(folder, contents, overwrite):
    destination = Destination([folder / name for name in contents], overwrite)
    with new_results(destination, 0, pytest.fail) as paths:
        for path in paths:
            path.write_bytes(contents[path.name])


@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_set_of_parts_replaces_the_whole_earlier_set(out, count):
    others = {"m.gguf": b"whole", "mm-00001-of-00002.gguf": b"another"}
    for name, content in others.items():
        (out / name).write_bytes(content)
    write_parts(out, parts(3, b"old"), overwrite=False)
    with pytest.raises(FileExistsError):
        write_parts(out, parts(count, b"new"), overwrite=False)
    write_parts(out, parts(count, b"new"), overwrite=True)
    assert tree(out) == others | parts(count, b"new")


STOPPED_WRITER = """
import os, signal, sys
from pathlib import Path
from gg.checkpoint._write.destination import Destination
from gg.checkpoint._write.output import new_results
folder, number, moves = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
signal.signal(signal.SIGINT, signal.default_int_handler)
def stop(frame, event, function, done=[]):
    if event == "c_return" and function in (os.rename, os.link, os.unlink):
        done.append(function)
        if len(done) == moves:
            signal.raise_signal(number)
names = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
with new_results(Destination([folder / name for name in names], True), 0, print) as paths:
    for path in paths:
        path.write_bytes(b"new")
    sys.setprofile(stop)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moves", range(1, 7))  # two old parts aside, and two steps for each new
def test_a_stop_between_the_moves_of_parts_leaves_one_whole_set(out, number, moves):
    write_parts(out, parts(2, b"old"), overwrite=False)
    command = [sys.executable, "-c", STOPPED_WRITER, out, str(int(number)), str(moves)]
    assert subprocess.run(command, capture_output=True, check=False).returncode == -number
    if number == signal.SIGKILL:
        assert len({path.read_bytes() for path in out.glob("*.gguf")}) <= 1
        with pytest.raises(FileExistsError):
            write_parts(out, parts(3, b"next"), overwrite=False)
    assert tree(out) == parts(2, b"new" if moves == 6 else b"old")


@pytest.fixture
def split(out):
    save_gguf(out / "m.gguf", {"a": normal(2, 32), "b": normal(3, 32)}, split_max_tensors=1)
    return sorted(out.iterdir())


@pytest.mark.parametrize("part", [0, 1])
def test_a_whole_model_does_not_replace_one_of_its_parts(tmp_path, out, split, part):
    before, model = tree(out), gg.checkpoint.open(split[0])
    for tensors, metadata in [(model, model.metadata), (model, {}), ({}, model.metadata)]:
        with pytest.raises(ValueError, match=r"one part of a model.* such as 'm\.gguf'"):
            gg.checkpoint.save(split[part], tensors, metadata, overwrite=True)
    with pytest.raises(ValueError, match="one part of a model"):
        convert(save(tmp_path / "other.safetensors"), split[part], "fp16", overwrite=True)
    assert tree(out) == before


def test_a_part_may_be_replaced_by_one_that_fits(split):
    model = gg.checkpoint.open(split[0])
    edited = model.metadata | {"general.name": "renamed"}
    gg.checkpoint.save(split[0], {"a": model["a"]}, edited, overwrite=True)
    again = gg.checkpoint.open(split[1])
    assert (list(again), again.metadata["general.name"]) == (["a", "b"], "renamed")


def test_the_same_holds_for_a_shard_of_safetensors(src):
    shard, model = src / "model-00002-of-00002.safetensors", gg.checkpoint.open(src)
    with pytest.raises(ValueError, match="one part of a model"):
        gg.checkpoint.save(shard, model, overwrite=True)
    gg.checkpoint.save(shard, {"head": model["head"], "norm": normal(9)}, overwrite=True)
    assert gg.checkpoint.open(src)["norm"].shape == (9,)
