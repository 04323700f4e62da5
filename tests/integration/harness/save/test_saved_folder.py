"""`save` replaces its own files, whole, and no others."""

import errno
import fcntl
import json
import os
from pathlib import Path

import pytest

from hilt.harness import InputError, connect
from hilt.harness.save import folder as writing
from hilt.harness.save.manifest import require_intact
from support.saved import contents, manifest_in
from support.small_models import conv, sample, two_heads


@pytest.fixture(scope="module")
def nets():
    """The second has another name, other ports and another vector."""
    renamed = conv()
    renamed.graph.name = "other"
    with connect("tosa-fp") as target:
        yield target.deploy(two_heads(), sample()), target.deploy(renamed, sample(1))


def fail_at(monkeypatch, step, error):
    """The rename with that number raises."""
    real, count = Path.replace, iter(range(100))

    def replace(path, to):
        if next(count) == step:
            raise error
        return real(path, to)

    monkeypatch.setattr(Path, "replace", replace)


def test_saving_again_leaves_just_the_new_files_and_the_users(nets, tmp_path):
    (folder := tmp_path / "a").mkdir()
    (folder / "notes.txt").write_text("mine")
    for net in nets:
        net.save(str(folder))
    nets[1].save(tmp_path / "b")
    assert contents(folder) == {**contents(tmp_path / "b"), "notes.txt": b"mine"}


@pytest.mark.parametrize("name", ["small.tosa", "input_0.bin", "manifest.json", "small.hilt.toml"])
@pytest.mark.parametrize("how", ["foreign", "same bytes", "edited", "link"])
def test_a_file_that_is_not_hilts_stops_it(nets, tmp_path, name, how):
    nets[0].save(first := tmp_path / "first")
    (folder := tmp_path / "second").mkdir()
    if how == "edited":
        nets[0].save(folder)
    if how == "link":
        (folder / name).symlink_to(first / name)
    elif how == "same bytes" and name != "manifest.json":
        (folder / name).write_bytes((first / name).read_bytes())
    else:
        (folder / name).write_text("{}")
    before = contents(folder)
    with pytest.raises(InputError, match=f"would replace {name}, which hilt did not write"):
        nets[0].save(folder)
    assert contents(folder) == before


def test_an_old_file_that_the_user_has_changed_is_kept(nets, tmp_path):
    nets[0].save(tmp_path)
    (tmp_path / "expected_1.bin").write_text("mine")
    nets[1].save(tmp_path)
    assert (tmp_path / "expected_1.bin").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"version": 2}, "upgrade hilt"),
        ({"sha256": {"../x": ""}}, "is damaged"),
        ({"sha256": 1}, "is damaged"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_not_followed(nets, tmp_path, change, complaint):
    nets[0].save(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest_in(tmp_path) | change))
    for action in (lambda: nets[1].save(tmp_path), lambda: require_intact(tmp_path / "manifest.json")):
        with pytest.raises(InputError, match=complaint):
            action()


@pytest.mark.parametrize("step", range(10))
def test_after_ctrl_c_no_mix_passes_and_the_next_save_mends_it(nets, tmp_path, monkeypatch, step):
    folder, clean = tmp_path / "folder", tmp_path / "clean"
    nets[0].save(folder)
    nets[1].save(clean)
    old = contents(folder)
    with monkeypatch.context() as patch:
        fail_at(patch, step, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            nets[1].save(folder)
    assert not [name for name in contents(folder) if name.startswith(".")]
    if contents(folder) != old and (folder / "expected_0.bin").read_bytes() == old["expected_0.bin"]:
        with pytest.raises(InputError, match="is not the file that was saved"):
            require_intact(folder / "manifest.json")
    nets[1].save(folder)
    assert contents(folder) == contents(clean)


def test_a_full_disk_leaves_things_as_they_were(nets, tmp_path, monkeypatch):
    nets[0].save(tmp_path)
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / "deep"):
        with monkeypatch.context() as patch:
            fail_at(patch, 2, OSError(errno.ENOSPC, "No space left"))
            with pytest.raises(InputError, match=r"cannot save to .*\(No space left\)"):
                nets[1].save(folder)
        assert contents(tmp_path) == before


def test_it_waits_for_another_save_but_not_for_ever(nets, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_LOCK_WAIT_S", 0.1)
    descriptor = os.open(tmp_path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with pytest.raises(InputError, match="another save has held"):
            nets[0].save(tmp_path)
    finally:
        os.close(descriptor)
    assert contents(tmp_path) == {}


def test_what_is_no_folder_is_refused(nets, tmp_path):
    (file := tmp_path / "kws.tflite").write_text("mine")
    for folder in (file, file / "below", "", None, "a\0b"):
        with pytest.raises(InputError, match=r"cannot save to .*folder"):
            nets[0].save(folder)
    assert contents(tmp_path) == {"kws.tflite": b"mine"}
