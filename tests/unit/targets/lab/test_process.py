import os
import signal
import sys

import pytest

from hilt.targets.lab.process import Log, Process


@pytest.fixture
def start():
    started = []

    def start(code, log=None):
        started.append(Process([sys.executable, "-S", "-u", "-c", code], log or Log()))
        return started[-1]

    yield start
    for process in started:
        process.stop()


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("pass", "exited with status 0"),
        ("raise SystemExit(3)", "exited with status 3"),
        ("import os; os.abort()", f"crashed ({signal.strsignal(signal.SIGABRT)})"),
        ("import os; os.kill(os.getpid(), 9)", f"crashed ({signal.strsignal(signal.SIGKILL)})"),
    ],
)
def test_ending_and_last_words(start, code, ending):
    process = start(f"print('last words'); {code}")
    assert process.ending(20) == ending
    assert process.last_lines() == ["last words"]


def test_program_that_cannot_run(tmp_path):
    process = Process([str(tmp_path / "absent")], Log())
    assert process.wait_for_start_up_line(b"ready", 20) is None
    assert process.ending(20) == "exited with status 127"
    assert "cannot run" in process.last_lines()[0]
    process.stop()


@pytest.mark.parametrize("then", ["time.sleep(600)", "pass"], ids=["stopped", "exits"])
@pytest.mark.parametrize("detached", [False, True])
def test_children_end_with_it(start, then, detached):
    child = f"subprocess.Popen(['sleep', '600'], start_new_session={detached})"
    process = start(f"import subprocess, time; print({child}.pid); {then}")
    pid = int(process.wait_for_start_up_line(rb"(\d+)\n", 20)[1])
    process.stop() if then != "pass" else process.ending(20)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_flood_of_output_keeps_only_its_end(start):
    log = Log()
    process = start("print('x' * 10_000_000); print('the end')", log)
    assert process.ending(20)
    text = log.take()
    assert len(text) < 70_000
    assert text.startswith(f"[{10_000_009 - 65_536} earlier bytes were dropped]")
    assert text.endswith("the end\n")
    assert log.take() == ""
