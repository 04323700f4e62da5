"""The history's file, and `hilt compare` on reports that are old, odd or broken."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from hilt.harness.cli import main
from hilt.harness.history.store import Store
from support.checkout import ROOT
from support.report_page import run_suite
from support.report_suite import MARKUP
from support.stored import unpack_stored

SUITE = """
import os, pytest
@pytest.mark.parametrize("n", range(40))
def test_it(n): assert n != int(os.environ.get("BROKEN", -1))
"""
KILLED = """
import os, sys
from pathlib import Path
from hilt.harness.history.entries import Entry, Run
from hilt.harness.history.store import Store

class Fatal(dict):
    def items(self):
        for n in range(60_000):  # more than SQLite keeps in memory
            yield (f"test {n}" * 9, ""), Entry(Run("", {}), "passed", {}, {})
        os.kill(os.getpid(), 9)

Store(Path(sys.argv[1])).add({"started": "", "versions": {}}, Fatal())
"""
OPTION = "--hilt-history=my history.db"


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    return tmp_path


def runs_of(path, test="test_it.py::test_it[7]"):
    with closing(Store(path)) as store:
        return {number: entry.outcome for number, entry in store.earlier((test, "")).items()}


def test_runs_at_once_with_workers_and_a_kill_lose_nothing(suite, monkeypatch):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda workers: run_suite(suite, OPTION, f"-n{workers}", status=0), (0, 0, 2)))
    killed = subprocess.run([sys.executable, "-c", KILLED, suite / "my history.db"], timeout=120, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert (suite / "my history.db-journal").exists()
    monkeypatch.setenv("BROKEN", "7")
    printed = run_suite(suite, OPTION, status=1)
    assert (
        "this is run 4; 1 newly failing\nnewly failing\n  test_it.py::test_it[7]: the outcome failed"
        in printed
    )
    assert runs_of(suite / "my history.db") == {4: "failed", 3: "passed", 2: "passed", 1: "passed"}
    assert not (suite / "report.json").exists()


def test_a_file_that_is_not_its_own_is_left_alone(suite):
    path = suite / "my history.db"
    path.write_text("notes")
    run_suite(suite, OPTION, status=4)
    assert path.read_text() == "notes"
    for statement in ("CREATE TABLE runs (mine)", "PRAGMA user_version = 2"):
        path.unlink()
        if "PRAGMA" in statement:
            Store(path).close()
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
        before = path.read_bytes()
        run_suite(suite, OPTION, status=4)
        assert path.read_bytes() == before


def test_a_run_has_its_commit(suite):
    environment = os.environ | {
        f"GIT_{who}_{what}": "x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    for command in ("init", "add .", "commit -m first", "rev-parse --short=12 HEAD"):
        done = subprocess.run(
            ["git", *command.split()], cwd=suite, env=environment, capture_output=True, check=True, timeout=60
        )
    (suite / "test_it.py").write_text("def test_it(): pass")
    run_suite(suite, "--hilt-report=r", status=0)
    assert (
        json.loads((suite / "r/report.json").read_text())["run"]["commit"]
        == f"{done.stdout.decode().strip()}-dirty"
    )


def written(folder, document):
    folder.mkdir(exist_ok=True)
    (folder / "report.json").write_text(json.dumps(document), "utf-8-sig")
    return str(folder)


@pytest.fixture
def released():
    return json.loads((ROOT / "tests/integration/harness/report/report_v1.json").read_text())


def test_reports_of_the_first_release_are_compared(tmp_path, released, capsys):
    unpack_stored(tmp_path)
    assert main(["compare", *[str(tmp_path / "report")] * 2]) == 0
    old = written(tmp_path / "old", released)
    passed, failed, *_ = released["results"]
    passed["outcome"], passed["id"], failed["outcome"] = "mismatch", f"a|b`{MARKUP}\x1b[2J", "passed"
    released["run"]["versions"]["hilt"] = "0.2.0"
    assert main(["compare", old, written(tmp_path / "new", released), "--markdown"]) == 1
    text = capsys.readouterr().out
    assert "## hilt: 1 newly failing, 1 flaky, 1 fixed" in text
    assert "changed: hilt (0.1.0 to 0.2.0); the two runs' models and data cannot be compared" in text
    assert "| `a\\|b </script>" in text
    assert "\x1b" not in text


def test_an_unfinished_run_is_no_success(tmp_path, released, capsys):
    old = written(tmp_path / "old", released)
    released["run"]["finished"], released["results"] = False, released["results"][1:]
    assert main(["compare", old, written(tmp_path / "new", released)]) == 4
    assert "1 test had a verdict and now none: test_it.py::test_passed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "has version 2"),
        ({"format": "other"}, "is not hilt's report.json"),
        ({"results": [{"test": 1}]}, "is damaged"),
        ({"run": None}, "is damaged"),
    ],
)
def test_a_bad_report_is_named(tmp_path, released, capsys, change, words):
    bad = written(tmp_path / "bad", released | change)
    assert main(["compare", bad, bad]) == main(["compare", str(tmp_path), bad]) == 2
    assert words in capsys.readouterr().err
