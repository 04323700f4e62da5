"""The baseline's file, keys and arithmetic."""

import fcntl
import math
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from hilt.harness import ConfigError
from hilt.harness.baseline import file
from hilt.harness.baseline.figures import Thresholds, regressions, settled
from hilt.harness.baseline.keys import engine_key, name_key
from hilt.harness.baseline.tally import Reading, updated
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve

VERSION_1 = """\
version = 1

["corstone-300:model"]
"test_a.py::test_one[x]" = [{ sqnr_db = 40.1, estimated_cycles = 900, sram_bytes = 64, flash_bytes = 16 }]
"test_a.py::test_two" = [
  { sqnr_db = inf, cycles = 7 },
  {},
]
"""
PARSED = {
    "corstone-300:model": {
        "test_a.py::test_one[x]": [
            {"sqnr_db": 40.1, "estimated_cycles": 900, "sram_bytes": 64, "flash_bytes": 16}
        ],
        "test_a.py::test_two": [{"sqnr_db": math.inf, "cycles": 7}, {}],
    }
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a baseline.toml"


@pytest.mark.parametrize("text", [VERSION_1, "\ufeff" + VERSION_1.replace("\n", "\r\n")])
def test_version_1_opens_and_an_update_without_news_leaves_it_alone(path, text):
    path.write_bytes(text.encode())
    assert file.update(path, dict) == (PARSED, PARSED)
    assert path.read_bytes() == text.encode()
    assert file.render(PARSED).endswith(VERSION_1)


def test_any_test_id_survives_and_order_does_not_show(path):
    rng, alphabet = random.Random(0), "a\"'\\\n\r\t\0\x1b\x7f\x85\u2028é😀[]#=. <"
    names = ["".join(rng.choices(alphabet, k=rng.randrange(12))) for _ in range(300)] + ["\n<<<<<<< HEAD"]
    tests = {name: [{"sqnr_db": rng.choice([-math.inf, -3.5, 20.0, math.inf])}] for name in names}
    file.update(path, lambda _: {"e": tests})
    assert file.read(path) == {"e": tests}
    assert file.render({"e": dict(reversed(tests.items()))}).encode() == path.read_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "must begin with `version = 1`"),
        (b"version = true", "must begin with"),
        (b"version = 2\nnew = 1", "has version 2, and this hilt reads version 1; upgrade"),
        (b"version = 1\r\n<<<<<<< HEAD\r\n", "merge conflict at line 2"),
        (VERSION_1.encode("utf-16"), "save it as UTF-8"),
        (VERSION_1[:80].encode(), "not a valid baseline"),
        (b"version = 1\ne = 3", "e must be a table"),
        (b"version = 1\n[e]\nt = {cycles = 1}", "must be a list"),
        (b"version = 1\n[e]\nt = [{cycle = 1}]", "cycle of t under e is none of"),
        (b"version = 1\n[e]\nt = [{cycles = -1}]", "whole number"),
        (b"version = 1\n[e]\nt = [{sqnr_db = nan}]", "must be a number"),
        (b"version = 1\n[e]\nt = [{sqnr_db = '40'}]", "must be a number"),
        (b"version = 1\ne = " + b"[" * 5000, "not a valid baseline"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_refused_and_kept(path, data, cause):
    path.write_bytes(data)
    with pytest.raises(ConfigError, match=re.escape(cause)):
        file.update(path, lambda _: PARSED)
    assert path.read_bytes() == data


def test_updates_at_once_lose_nothing_and_keep_a_link(path, tmp_path):
    link = tmp_path / "link.toml"
    link.symlink_to(path)

    def add(number):
        file.update(link, lambda now: now | {f"engine{number}": {"t": [{"cycles": number}]}})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(24)))
    assert len(file.read(path)) == 24
    assert set(tmp_path.iterdir()) == {path, link}


def test_wait_for_the_lock_ends(path, monkeypatch):
    monkeypatch.setattr(file, "LOCK_SECONDS", 0.05)
    holder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(ConfigError, match=r"locked for 0\.05 s"):
            file.update(path, lambda _: PARSED)
    finally:
        os.close(holder)


@pytest.mark.parametrize(
    ("name", "old", "new", "change"),
    [
        ("sqnr_db", 32.2, 31.2, None),
        ("sqnr_db", 32.2, 31.1, "-1.1 dB; allowed: 1 dB"),
        ("sqnr_db", 30.0, math.inf, None),
        ("sqnr_db", math.inf, math.inf, None),
        ("sqnr_db", math.inf, 120.0, None),
        ("sqnr_db", math.inf, 90.0, "-10.0 dB; allowed: 1 dB"),
        ("sqnr_db", -math.inf, -math.inf, None),
        ("top1", 0.73, 0.72, None),
        ("top1", 0.73, 0.715, "-0.015; allowed: 0.01"),
        ("agreement", 0.5, 0.9, None),
        ("score", -1.0, -1.5, "-0.5; allowed: 0.01"),
        ("cycles", 1000, 1050, None),
        ("cycles", 1000, 1051, "+5.1%; allowed: 5%"),
        ("estimated_cycles", 1000, 1051, "+5.1%; allowed: 5%"),
        ("sram_bytes", 1000, 1021, "+2.1%; allowed: 2%"),
        ("flash_bytes", 0, 0, None),
        ("flash_bytes", 0, 16, "+inf%; allowed: 2%"),
    ],
)
def test_thresholds(name, old, new, change):
    expected = [f"{name} was {old:,}, is now {new:,} ({change})"] if change else []
    assert regressions({name: old}, {name: new}, Thresholds()) == expected


def test_run_passes_against_its_own_update():
    rng = random.Random(1)
    for _ in range(500):
        old, new = (
            {"sqnr_db": rng.randrange(996, 1004) / 10, "cycles": rng.randrange(990, 1010)} for _ in range(2)
        )
        limits = Thresholds(rng.choice([0, 1]), rng.choice([0, 0.5, 5]))
        assert not regressions(settled(old, new, limits), new, limits)


def test_update_keeps_the_worse_of_two_devices_and_drops_checks_that_are_gone():
    runs = [
        [Reading("e", "t", 0, {"sqnr_db": 30.0, "cycles": 100})],
        [Reading("e", "t", 0, {"sqnr_db": 35.0, "cycles": 200})],
    ]
    for order in (runs, runs[::-1]):
        after = updated({"e": {"t": [{"cycles": 1}, {"cycles": 2}]}}, order, (), Thresholds())
        assert after == {"e": {"t": [{"sqnr_db": 30.0, "cycles": 200}]}}


@pytest.mark.parametrize(
    ("name", "given", "key"),
    [
        ("t[tosa-int]", "tosa-int", "t"),
        ("t[tosa-int-a-b]", "tosa-int", "t[a-b]"),
        ("t[a-tosa-int]", "tosa-int", "t[a]"),
        ("t[a-gpu-b]", "gpu", "t[a-b]"),
        ("t[gpu-gpu]", "gpu", "t[gpu]"),
        ("t[gpus-gpu]", "gpu", "t[gpus]"),
        ("t[b\\xe4nk-1]", "bänk", "t[1]"),
    ],
)
def test_key_of_a_test_lacks_the_target(name, given, key):
    assert name_key(name, given) == key


def test_key_of_an_engine_has_what_changes_the_figures(path):
    path.write_text(
        '[devices.a]\nplatform = "corstone-300-u55-128"\nengine = "model"\nretries = 1\n'
        '[devices.b]\nplatform = "gpu"\nengine = "cuda"\nprecision = "fp16"\n'
        '[devices.c]\nplatform = "gpu"\nengine = "cuda"\nprecision = "fp32"\n'
        '[devices.d]\nplatform = "gpu"\nengine = "vulkan"\nprofile = "fp"\n'
        '[devices.e]\nplatform = "gpu"\nengine = "onnxruntime"\ntf32 = true\n'
        "provider_options = { level = 2 }\n"
    )
    keys = [engine_key(resolve(name, read_lab(path))) for name in (*"abcde", "tosa-fp")]
    assert keys == [
        "corstone-300:model",
        "gpu:cuda precision=fp16",
        "gpu:cuda",
        "gpu:vulkan profile=fp",
        "gpu:onnxruntime tf32=True level=2",
        "tosa-fp",
    ]


def test_update_keeps_comments_with_what_they_are_about(path):
    path.write_text(
        '# ours\nversion = 1\n# rack 1\n[e]\n# slow\n\n"t[#1]" = [ # see the log\n  { cycles = 1 }, # first\n'
        "]\n# retired\n'gone' = [{ cycles = 1 }]\n# the end"
    )
    for cycles in (2, 3):
        file.update(path, lambda _, n=cycles: {"e": {"a": [{}], "t[#1]": [{"cycles": n}]}})
    assert path.read_text().partition("\n")[2] == (
        '# ours\nversion = 1\n\n# rack 1\n["e"]\n"a" = [{}]\n# slow\n# see the log\n# first\n'
        '"t[#1]" = [{ cycles = 3 }]\n\n# retired\n# the end\n'
    )


def test_no_test_id_is_taken_for_a_comment(path):
    rng = random.Random(0)
    tests = {"".join(rng.choices("a\"'\\#=[] \u2028\n", k=9)): [{"cycles": 1}] for _ in range(300)}
    for engine in ("e#", "f'"):
        file.update(path, lambda _, engine=engine: {engine: tests})
    assert path.read_text() == file.render({"f'": tests})
