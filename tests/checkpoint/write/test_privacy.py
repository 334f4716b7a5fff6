"""A result shows nobody what its source, or what it replaces, kept from them."""

import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_makers import as_cache_snapshot, normal, save, save_json, save_sharded, tree

import gg.checkpoint
from gg.checkpoint import convert

SECRET = b"TOKEN=hunter2"


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def src(tmp_path):
    save_sharded(tmp_path / "src")
    for path in (tmp_path / "src").iterdir():
        path.chmod(0o644)  # the safetensors library makes its files private
    return tmp_path / "src"


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "key").write_bytes(SECRET)
    return tmp_path / "home" / "key"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(folder):
    return {
        path.relative_to(folder).as_posix(): mode(path) for path in (folder, *folder.rglob("*"))
    }


def test_an_ordinary_source_gives_ordinary_permissions(tmp_path, src):
    (src / "config.json").chmod(0o444)
    convert(src, tmp_path / "dst", "fp16")
    assert modes(tmp_path / "dst") == {".": 0o755} | dict.fromkeys(os.listdir(src), 0o644)


@pytest.mark.parametrize("name", ["m.safetensors", "m.gguf"])
@pytest.mark.parametrize(
    ("old", "new"), [(0o600, 0o600), (0o640, 0o640), (0o400, 0o600), (0o666, 0o644)]
)
def test_saving_over_a_file(tmp_path, name, old, new):
    (tmp_path / name).touch()
    (tmp_path / name).chmod(old)
    gg.checkpoint.save(tmp_path / name, {"w": normal(2)}, overwrite=True)
    assert mode(tmp_path / name) == new


@pytest.mark.parametrize("name", ["m.safetensors", "m.gguf"])
def test_what_is_made_from_a_private_file_is_private(tmp_path, name):
    path = save(tmp_path / "src.safetensors")
    path.chmod(0o600)
    convert(path, tmp_path / name, "fp16")
    gg.checkpoint.save(tmp_path / f"saved-{name}", gg.checkpoint.open(path))
    assert mode(tmp_path / name) == mode(tmp_path / f"saved-{name}") == 0o600


@settings(max_examples=15)
@given(data=st.data())
def test_each_file_and_folder_is_as_private_as_its_source_and_its_forerunner(
    tmp_path_factory, src, data
):
    save_json(src / "notes" / "a.json", {})
    dst = tmp_path_factory.mktemp("out") / "dst"
    convert(src, dst, "fp16")
    expected = {}
    for place in modes(src):
        first, second = (data.draw(st.sampled_from([0o755, 0o750, 0o700])) for _ in range(2))
        kind = 0o777 if (src / place).is_dir() else 0o666
        (src / place).chmod(first & kind)
        (dst / place).chmod(second & kind)
        expected[place] = first & second & kind
    convert(src, dst, "bf16", overwrite=True)
    assert modes(dst) == expected


def test_new_shards_are_as_private_as_those_that_they_replace(tmp_path, src):
    save(tmp_path / "dst" / "model-00001-of-00003.safetensors").chmod(0o600)
    convert(src, tmp_path / "dst", "fp16", overwrite=True)
    assert {mode(path) for path in (tmp_path / "dst").glob("*.safetensors")} == {0o600}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_rights_of_one_group_do_not_pass_to_another(tmp_path):
    old = save(tmp_path / "old.safetensors")
    os.chown(old, 1234, 5678)
    old.chmod(0o640)
    convert(old, tmp_path / "new.safetensors", "fp16")
    assert mode(tmp_path / "new.safetensors") == 0o600
    gg.checkpoint.save(old, {}, overwrite=True)
    assert (old.stat().st_uid, old.stat().st_gid, mode(old)) == (1234, 5678, 0o640)


def test_a_file_system_without_permissions_gets_a_warning(monkeypatch, tmp_path):
    path = save(tmp_path / "src.safetensors")
    path.chmod(0o600)
    monkeypatch.setattr(type(path), "chmod", lambda *arguments: None)
    (warning,) = convert(path, tmp_path / "m.safetensors", "fp16")["warnings"]
    assert "no permissions to keep 'm.safetensors' private" in warning


def test_hidden_files_are_left_out(tmp_path, src):
    hidden = [".env", ".netrc", "notes/.token"]
    (src / "notes").mkdir()
    for name in hidden:
        (src / name).write_bytes(SECRET)
    (src / ".gitattributes").write_text("*.safetensors filter=lfs")
    report = convert(src, tmp_path / "dst", "fp16")
    assert report["left_out"] == hidden
    assert SECRET not in tree(tmp_path / "dst").values()
    assert (tmp_path / "dst" / ".gitattributes").exists()


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("README.md", "../home/key"),
        ("docs/a.txt", "../../home/key"),
        ("home", "../home"),
        ("README.md", "indirect"),
        ("README.md", ".env"),
        ("README.md", ".git/config"),
        ("README.md", "../home/blobs/key"),
    ],
)
def test_a_link_to_something_else_is_left_out(tmp_path, src, secret, link, target):
    for path in (src / ".env", src / ".git" / "config", secret.parent / "blobs" / "key"):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(SECRET)
    (src / "indirect").symlink_to(secret)
    (src / link).parent.mkdir(exist_ok=True)
    (src / link).symlink_to(target)
    report = convert(src, tmp_path / "dst", "fp16")
    assert SECRET not in tree(tmp_path / "dst").values()
    assert link in report["left_out"]
    (warning,) = (text for text in report["warnings"] if text.startswith("links that lead out"))
    assert f"'{link}'" in warning


def test_a_linked_part_brings_its_model_and_nothing_else(tmp_path, secret):
    save(secret.parent / "diffusion_pytorch_model.safetensors")
    save_json(secret.parent / "config.json", {})
    src = save_json(tmp_path / "src" / "model_index.json", {"vae": ["diffusers", "X"]}).parent
    (src / "vae").symlink_to(secret.parent)
    report = convert(src, tmp_path / "dst", "fp16")
    assert report["left_out"] == ["vae/key"]
    assert len(os.listdir(tmp_path / "dst" / "vae")) == 2


def test_a_models_own_files_and_links_within_it_are_followed(tmp_path, src):
    for name in ("tokenizer.json", "tokenizer.model", "generation_config.json", "merges.txt"):
        (src / name).write_text("{}")
    farm = tmp_path / "farm"
    farm.mkdir()
    for path in src.iterdir():
        (farm / path.name).symlink_to(path)
    (farm / "LICENSE").write_text("MIT")
    (farm / "COPYING").symlink_to("LICENSE")
    (tmp_path / "link").symlink_to(farm)
    report = convert(tmp_path / "link", tmp_path / "dst", "fp16")
    assert (sorted(report["files"]), report["warnings"]) == (sorted(os.listdir(farm)), [])


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_hub_caches_blobs_are_followed(tmp_path, src, is_shared):
    (src / "README.md").write_text("a card")
    snapshot = as_cache_snapshot(src, tmp_path / "hub" / "models--a--b")
    if is_shared:
        blob, store = (snapshot / "README.md").resolve(), tmp_path / "hub" / "blobs"
        (store / "ab").mkdir(parents=True)
        (store / ".huggingface-shared-blobs").touch()
        blob.symlink_to(blob.rename(store / "ab" / "abcd"))
    assert convert(snapshot, tmp_path / "dst", "fp16")["warnings"] == []
    assert (tmp_path / "dst" / "README.md").read_text() == "a card"
