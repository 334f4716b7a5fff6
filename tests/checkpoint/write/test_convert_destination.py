"""The destination appears whole or not at all, and never at the source's cost."""

import errno
import os
import signal
import stat
import subprocess

import pytest
from model_makers import (
    as_cache_snapshot,
    gg_command,
    normal,
    run_gg,
    save,
    save_sharded,
    stored,
    tree,
)

import gg.checkpoint
from gg.checkpoint._convert.conversion import Conversion

OLD = {"config.json": b"the old model"}


@pytest.fixture
def src(tmp_path):
    save_sharded(tmp_path / "models" / "src")
    return tmp_path / "models" / "src"


@pytest.fixture
def dst(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "dst"


@pytest.fixture
def old_dst(dst):
    dst.mkdir()
    (dst / "config.json").write_bytes(OLD["config.json"])
    return dst


@pytest.fixture
def whole(tmp_path, src):
    gg.checkpoint.convert(src, tmp_path / "whole", "fp16")
    return tree(tmp_path / "whole")


def convert_until(function, signal_number, src, dst):
    """Run gg convert --overwrite, and signal it as it first calls `function`."""
    prelude = f"""
import os, shutil, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
original = {function}
def signal_first(*arguments, **options):
    {function} = original
    signal.raise_signal({int(signal_number)})
    return original(*arguments, **options)
{function} = signal_first
"""
    return run_gg("convert", src, dst, "--dtype", "fp16", "--overwrite", prelude=prelude)


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("models/src", "is the source"),
        ("models/../models/src/", "is the source"),
        ("link", "is the source"),
        ("models/src/new", "lies inside the source"),
        ("models/src/new.safetensors", "lies inside the source"),
        ("models/src/config.json", "lies inside the source"),
        ("link/new", "lies inside the source"),
        ("models", "holds the source"),
        ("models/src/..", "holds the source"),
        (".", "holds the source"),
        ("", "an empty path"),
    ],
)
def test_a_destination_tangled_with_the_source(tmp_path, monkeypatch, src, place, cause):
    (tmp_path / "link").symlink_to(src)
    monkeypatch.chdir(tmp_path)
    before = tree(tmp_path)
    for source in ("models/src", "link"):
        with pytest.raises(ValueError, match=cause):
            gg.checkpoint.convert(source, place, "fp16", overwrite=True)
    assert tree(tmp_path) == before


def test_a_destination_that_holds_what_the_source_links_to(tmp_path, src):
    snapshot = as_cache_snapshot(src, tmp_path / "cache")
    for place in (tmp_path / "cache" / "blobs", (snapshot / "config.json").resolve()):
        with pytest.raises(ValueError, match="holds the source"):
            gg.checkpoint.convert(snapshot, place, "fp16", overwrite=True)


def test_a_file_is_not_converted_onto_itself_or_in_place_of_a_folder(tmp_path, old_dst):
    path = save(tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="is the source"):
        gg.checkpoint.convert(path, path, "fp16", overwrite=True)
    with pytest.raises(ValueError, match="is a folder, but the source is one file"):
        gg.checkpoint.convert(path, old_dst, "fp16", overwrite=True)
    assert tree(old_dst) == OLD


def test_a_name_that_only_starts_like_the_sources(src, whole):
    gg.checkpoint.convert(src, f"{src}-fp16/", "fp16")
    assert tree(src.with_name("src-fp16")) == whole


def test_a_missing_parent(src, dst):
    with pytest.raises(FileNotFoundError, match="Make it first"):
        gg.checkpoint.convert(src, dst / "deeper", "fp16")


def test_a_parent_that_cannot_be_written_is_named(monkeypatch, src, dst):
    def deny(path, mode):  # permissions would not stop root
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    monkeypatch.setattr(os, "mkdir", deny)
    with pytest.raises(PermissionError, match=f"'{dst.parent}'$"):
        gg.checkpoint.convert(src, dst, "fp16")


def test_an_existing_folder_is_replaced_only_when_asked(src, old_dst, whole):
    with pytest.raises(FileExistsError, match="--overwrite"):
        gg.checkpoint.convert(src, old_dst, "fp16")
    assert tree(old_dst) == OLD
    gg.checkpoint.convert(src, old_dst, "fp16", overwrite=True)
    assert tree(old_dst) == whole
    assert os.listdir(old_dst.parent) == ["dst"]


def test_replacing_a_file_spares_its_readers(tmp_path, dst):
    mapped = gg.checkpoint.open(save(dst, {"old": normal(3)}))["old"]
    gg.checkpoint.convert(save(tmp_path / "m"), dst, "fp16", overwrite=True)
    assert list(stored(dst)) == ["w"]
    assert mapped.tolist() == normal(3).tolist()


def test_a_link_is_replaced_and_not_what_it_points_to(src, old_dst, whole):
    link = old_dst.with_name("link")
    link.symlink_to(old_dst)
    gg.checkpoint.convert(src, link, "fp16", overwrite=True)
    assert (tree(link), tree(old_dst)) == (whole, OLD)


def test_of_two_conversions_at_once_the_later_to_finish_gives_way(src, dst, whole):
    def overtake(nbytes):
        if not dst.exists():
            gg.checkpoint.convert(src, dst, "fp16")
            assert len(os.listdir(dst.parent)) == 2, "the running attempt was taken for dead"

    with pytest.raises(FileExistsError):
        Conversion(src, dst, "bf16", (), "raise", False).run(overtake)
    assert tree(dst) == whole
    assert os.listdir(dst.parent) == ["dst"]


@pytest.mark.parametrize(
    ("function", "number"),
    [
        ("os.fsync", signal.SIGINT),  # with one shard written
        ("os.fsync", signal.SIGTERM),
        ("os.fsync", signal.SIGHUP),
        ("os.replace", signal.SIGINT),  # with the old folder moved aside
    ],
)
def test_ctrl_c_and_kill_leave_things_as_they_were(src, old_dst, function, number):
    result = convert_until(function, number, src, old_dst)
    assert result.returncode == 128 + number
    assert "Traceback" not in result.stderr
    assert tree(old_dst) == OLD
    assert os.listdir(old_dst.parent) == ["dst"]


def test_kill_9_while_writing_leaves_no_destination_and_the_next_run_tidies_up(src, dst, whole):
    assert convert_until("os.fsync", signal.SIGKILL, src, dst).returncode == -signal.SIGKILL
    (leftover,) = os.listdir(dst.parent)
    assert leftover.startswith(".gg-partial-")
    gg.checkpoint.convert(src, dst, "fp16")
    assert tree(dst) == whole
    assert os.listdir(dst.parent) == ["dst"]


@pytest.mark.parametrize("function", ["os.rename", "os.replace", "shutil.rmtree"])
def test_kill_9_at_each_step_of_replacing_loses_nothing(src, old_dst, whole, function):
    assert convert_until(function, signal.SIGKILL, src, old_dst).returncode == -signal.SIGKILL
    survivor = whole if function == "shutil.rmtree" else OLD
    assert tree(old_dst) == ({} if function == "os.replace" else survivor)
    with pytest.raises(FileExistsError):
        gg.checkpoint.convert(src, old_dst, "fp16")
    assert tree(old_dst) == survivor
    assert os.listdir(old_dst.parent) == ["dst"]


def test_a_disk_that_fills_up_during_a_write(src, old_dst):
    # The limit makes the kernel fail a write halfway, as a full disk does.
    save(src / "model.safetensors", {"w": normal(2**18)})
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    result = run_gg("convert", src, old_dst, "--dtype", "fp16", "--overwrite", prelude=prelude)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "the result needs 512.0 KiB" in line
    assert str(old_dst) in line
    assert tree(old_dst) == OLD
    assert os.listdir(old_dst.parent) == ["dst"]


@pytest.mark.parametrize("function", ["fsync", "replace"])
def test_a_disk_that_says_it_is_full_only_at_the_end(monkeypatch, src, old_dst, function):
    def no_space(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, function, no_space)
    with pytest.raises(OSError, match="No space left") as caught:
        gg.checkpoint.convert(src, old_dst, "fp16", overwrite=True)
    assert caught.value.errno == errno.ENOSPC
    assert tree(old_dst) == OLD
    assert os.listdir(old_dst.parent) == ["dst"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("kind", ["pipe", "link to a pipe", "link to a descriptor"])
def test_a_stream_is_not_replaced(tmp_path, src, dst, kind, overwrite):
    with (tmp_path / "redirected").open("wb") as file:
        os.mkfifo(dst if kind == "pipe" else tmp_path / "pipe")
        if kind != "pipe":
            dst.symlink_to(tmp_path / "pipe" if "pipe" in kind else f"/dev/fd/{file.fileno()}")
        before = dst.lstat()
        for source in (src, save(tmp_path / "m")):
            with pytest.raises(ValueError, match="is a pipe, a socket or a device"):
                gg.checkpoint.convert(source, dst, "fp16", overwrite=overwrite)
    assert os.path.samestat(dst.lstat(), before)


def test_a_mount_point_is_refused_before_the_work(monkeypatch, src, old_dst):
    monkeypatch.setattr(os.path, "ismount", lambda path: path == old_dst)
    with pytest.raises(ValueError, match="mount point"):
        gg.checkpoint.convert(src, old_dst, "fp16", overwrite=True)


@pytest.mark.parametrize("ending", ["/", "/."])
def test_a_folders_name_for_one_file(tmp_path, dst, ending):
    with pytest.raises(ValueError, match=f"names a folder.* such as {dst}/m.safetensors"):
        gg.checkpoint.convert(save(tmp_path / "m.safetensors"), f"{dst}{ending}", "fp16")
    assert os.listdir(dst.parent) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("folders_made", [1, 2, 3])
def test_a_kill_just_as_staging_starts(src, dst, folders_made, number):
    prelude = f"""
import os, signal, sys, gg.checkpoint, gg.cpu
def signal_after(frame, event, function, made=[]):
    if event == "c_return" and function is os.mkdir:
        made.append(function)
        if len(made) == {folders_made}:
            signal.raise_signal({int(number)})
sys.setprofile(signal_after)  # Python 3.10's pathlib would not see a replaced os.mkdir
"""
    assert run_gg("convert", src, dst, "--dtype", "fp16", prelude=prelude).returncode != 0
    assert len(os.listdir(dst.parent)) == (number == signal.SIGKILL)
    gg.checkpoint.convert(src, dst, "fp16")
    assert os.listdir(dst.parent) == ["dst"]


def test_an_attempt_whose_empty_folder_is_tidied_away_goes_on(monkeypatch, src, dst, whole):
    def overtaken(path, mode, mkdir=os.mkdir):
        monkeypatch.undo()
        mkdir(path, mode)
        gg.checkpoint.convert(src, dst.with_name("other"), "fp16")

    monkeypatch.setattr(os, "mkdir", overtaken)
    gg.checkpoint.convert(src, dst, "fp16")
    assert tree(dst) == whole
    assert sorted(os.listdir(dst.parent)) == ["dst", "other"]


def test_an_old_destination_with_read_only_subfolders(tmp_path, src, old_dst):
    (src / "a" / "b").mkdir(parents=True)
    (src / "a" / "b" / "notes.txt").touch()
    outside = save(tmp_path / "outside" / "m").parent
    inner = old_dst / "a" / "b"
    inner.mkdir(parents=True)
    (inner / "notes.txt").symlink_to(outside)
    for folder in (outside, inner, inner.parent):
        folder.chmod(0o555)
    # Permissions bind root only without these capabilities.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    command = gg_command("convert", src, old_dst, "--dtype", "fp16", "--overwrite")
    result = subprocess.run([*as_user, *command], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert os.listdir(old_dst.parent) == ["dst"]
    assert (os.listdir(outside), stat.S_IMODE(outside.stat().st_mode)) == (["m"], 0o555)


def test_an_old_destination_that_cannot_be_deleted_is_reported(monkeypatch, src, old_dst, whole):
    def deny(path, **options):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), path)

    monkeypatch.setattr(os, "unlink", deny)
    (warning,) = gg.checkpoint.convert(src, old_dst, "fp16", overwrite=True)["warnings"]
    (leftover,) = old_dst.parent.glob(".gg-partial-*")
    assert warning.startswith(f"{leftover} could not be deleted")
    assert tree(old_dst) == whole
