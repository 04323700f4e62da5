"""The cache's files: damage, the bound on their size, and several processes at once."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from hilt.passes.base.cache import settings
from hilt.passes.base.cache.store import Store, open_store
from hilt.passes.base.errors import ConfigError

BLOCK = 4096
PAYLOAD = bytes(range(250)) * 16  # with its header, one block


def key(number):
    return f"{number:064x}"


def path_of(store, number):
    return store.folder / f"{key(number)}.hilt"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "the results", 64 * BLOCK)


def test_parts_come_back_joined(store):
    assert store.get(key(1)) is None
    store.put(key(1), [b"ab", memoryview(b"cd"), b""])
    assert store.get(key(1)) == b"abcd"


def test_any_changed_byte_or_length_is_a_miss(store):
    store.put(key(1), [b"some content"])
    whole = path_of(store, 1).read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for damaged in [*flipped, *(whole[:n] for n in range(len(whole))), whole + b"\0"]:
        path_of(store, 1).write_bytes(damaged)
        assert store.get(key(1)) is None


def test_a_sound_entry_under_another_key_is_a_miss(store):
    store.put(key(1), [b"one"])
    path_of(store, 1).rename(path_of(store, 2))
    assert store.get(key(2)) is None


def test_size_never_passes_the_limit(store):
    for number, blocks in enumerate(np.random.default_rng(0).integers(1, 31, 100) ** 2 // 30):
        store.put(key(number), [bytes(blocks * BLOCK)])
        assert store.get(key(number)) is not None
        assert sum(store.sizes()) <= store.limit


def test_the_least_recently_used_go_first(store):
    for number in range(56):
        store.put(key(number), [PAYLOAD])
        os.utime(path_of(store, number), (number, number))
    assert store.get(key(0))
    for number in range(56, 72):
        store.put(key(number), [PAYLOAD])
    assert [number for number in range(72) if not path_of(store, number).exists()] == list(range(1, 17))


def test_an_entry_too_large_is_not_kept_and_evicts_nothing(store):
    store.put(key(1), [PAYLOAD])
    store.put(key(2), [bytes(store.limit)])
    assert (store.get(key(1)), store.get(key(2))) == (PAYLOAD, None)


@pytest.mark.parametrize("blocks", [32, 256])
def test_a_put_looks_at_a_few_files_however_many_there_are(tmp_path, monkeypatch, blocks):
    store, listed, scandir = Store(tmp_path, blocks * BLOCK), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.extend(os.listdir(path)) or scandir(path))  # noqa: PTH208
    for number in range(3 * blocks):
        store.put(key(number), [PAYLOAD])
    assert 0 < len(listed) / (3 * blocks) <= 16


def test_a_trim_removes_what_killed_writers_left_and_nothing_of_others(store, tmp_path):
    store.folder.mkdir()
    abandoned, in_progress = (store.folder / f".hilt-{digit * 32}.part" for digit in "ab")
    foreign = [store.folder / name for name in ("notes.txt", "a.hilt", key(1), ".hilt-mine.part")]
    for path in (abandoned, in_progress, *foreign):
        path.write_bytes(bytes(store.limit))
    path_of(store, 1000).mkdir()
    path_of(store, 1001).symlink_to(foreign[0])
    foreign += [path_of(store, 1000), path_of(store, 1001)]
    for path in (abandoned, *foreign):
        os.utime(path, (time.time() - 7200,) * 2)
    for number in range(100):
        store.put(key(number), [PAYLOAD])
    assert not abandoned.exists()
    assert all(path.exists() for path in (in_progress, *foreign))


@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing_still_serves_what_it_has(store, monkeypatch, fault):
    def fail(*arguments):
        raise OSError(fault, os.strerror(fault))

    store.put(key(1), [PAYLOAD])
    before = sorted(store.folder.iterdir())
    monkeypatch.setattr(Path, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    store.put(key(2), [PAYLOAD])
    assert (store.get(key(1)), store.get(key(2))) == (PAYLOAD, None)
    assert sorted(store.folder.iterdir()) == before


def test_a_folder_that_cannot_be_made_is_an_empty_cache(store):
    store.folder.write_text("a file")
    store.put(key(1), [PAYLOAD])
    assert (store.get(key(1)), store.sizes()) == (None, [])


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    previous = os.umask(0o022)
    (tmp_path / "mine").mkdir()
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "mine"))
    yield tmp_path / "mine"
    os.umask(previous)


def modes(*paths):
    return [path.stat().st_mode & 0o777 for path in paths]


def test_new_results_are_private(users_folder):
    store = open_store()
    store.put(key(1), [PAYLOAD])
    assert modes(users_folder, store.folder, path_of(store, 1)) == [0o755, 0o700, 0o600]


@pytest.mark.parametrize(("name", "folder_mode"), [(".hilt-tally", 0o700), ("notes.txt", 0o755)])
def test_open_results_are_closed_and_nothing_of_the_users(users_folder, name, folder_mode):
    (users_folder / "results").mkdir()
    for each in (name, f"{key(1)}.hilt"):
        (users_folder / "results" / each).write_bytes(PAYLOAD)
    store = open_store()
    store.put(key(2), [PAYLOAD])
    assert modes(users_folder, store.folder) == [0o755, folder_mode]
    assert modes(path_of(store, 1), path_of(store, 2)) == [0o600, 0o600]
    assert name != "notes.txt" or modes(store.folder / name) == [0o644]


def test_without_a_home_there_is_no_store(monkeypatch):
    for name in ("HILT_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # as it does for a user with no home
    assert open_store() is None
    with pytest.raises(ConfigError, match="HILT_CACHE_DIR"):
        settings.cache_folder()


def test_the_environment_sets_the_limit(monkeypatch):
    monkeypatch.setenv("HILT_RESULT_CACHE_MIB", " 3 ")
    assert open_store().limit == 3 << 20
    monkeypatch.setenv("HILT_RESULT_CACHE_MIB", "2G")
    with pytest.raises(ConfigError, match="HILT_RESULT_CACHE_MIB is '2G'"):
        open_store()


@pytest.mark.parametrize(("value", "is_off"), [("1", True), ("True", True), ("0", False), ("", False)])
def test_the_environment_turns_it_off(monkeypatch, value, is_off):
    monkeypatch.setenv("HILT_NO_CACHE", value)
    assert settings.is_off() == is_off


WRITER = """
import random, sys
from pathlib import Path
from hilt.passes.base.cache.store import Store

store, rng, hits = Store(Path(sys.argv[1]), int(sys.argv[2])), random.Random(sys.argv[3]), 0
print(flush=True)
sys.stdin.read()
for _ in range(600):
    number = rng.randrange(60)
    key, content = f"{number:064x}", bytes([number]) * (200 * number)
    found = store.get(key)
    assert found in (None, content)
    hits += found is not None
    store.put(key, [content])
print(hits)
"""


def test_processes_read_write_and_evict_at_once(store):
    command = [sys.executable, "-c", WRITER, store.folder, str(store.limit)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([*command, str(seed)], **pipes) for seed in range(4)]
    try:
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        assert [writer.wait(60) for writer in writers] == [0] * 4
        assert all(0 < int(writer.stdout.read()) < 600 for writer in writers)
    finally:
        for writer in writers:
            with writer:
                writer.kill()
    assert sum(store.sizes()) <= store.limit + len(writers) * 3 * BLOCK  # each may have had one in flight
    assert not list(store.folder.glob("*.part"))
