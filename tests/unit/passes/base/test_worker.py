import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from hilt.passes.base.errors import ToolError
from hilt.passes.base.worker import own_worker, run_isolated, stop_worker, while_waiting
from support import worker_calls

TESTS = str(Path(worker_calls.__file__).parents[1])


def call(function, *args, **options):
    return run_isolated(function, *args, tool="the tool", **options)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    with suppress(OSError):  # an orphan stays a zombie in a container whose first process reaps nothing
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True


def test_calls_share_one_other_process():
    assert call(os.getpid) == call(os.getpid) != os.getpid()


def test_chores_are_done_once_during_a_call_and_cannot_fail_it(tmp_path):
    done = []
    with while_waiting((tmp_path / "signal").touch, lambda: 1 / 0, lambda: done.append(1)):
        assert call(worker_calls.read_once_written, tmp_path / "signal", timeout_s=10) == "signal"
        call(os.getpid)
    assert done == [1]


def test_large_values_cross_both_ways():
    data = bytes(range(256)) * 40_000
    assert call(bytes, data) == data


def test_exception_is_raised_again_and_the_worker_stays():
    before = call(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        call(int, "x")
    assert call(os.getpid) == before


def test_exception_that_cannot_be_pickled_keeps_its_words():
    with pytest.raises(ToolError, match="the tool raised Unpicklable: this and that"):
        call(worker_calls.raise_unpicklable)


def test_native_output_is_captured(capfd):
    stop_worker()
    call(worker_calls.print_natively, "chatter")
    assert capfd.readouterr() == ("", "")


def test_blas_has_one_thread_and_openmp_is_left_alone(monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "2")
    stop_worker()
    try:
        assert call(worker_calls.threads_that_blas_starts) == 0
        assert call(os.getenv, "OMP_NUM_THREADS") == "2"
    finally:
        stop_worker()


def test_crash_shows_the_log_of_that_call_only_and_the_next_call_works():
    call(worker_calls.print_natively, "an earlier call")
    with pytest.raises(ToolError, match=r"the tool crashed \(Abort.*\n    last words$") as caught:
        call(worker_calls.abort_after_printing, "last words")
    assert "earlier" not in str(caught.value)
    assert call(abs, -3) == 3


def test_long_log_is_cut_to_its_end():
    with pytest.raises(ToolError, match=r"line 9999$") as caught:
        call(worker_calls.abort_after_printing, "\n".join(f"line {n}" for n in range(10_000)))
    assert len(str(caught.value)) < 5000


def test_exit_with_status_0_is_no_success():
    with pytest.raises(ToolError, match="ended its process with status 0"):
        call(sys.exit, 0)


def test_timeout_kills_the_worker(tmp_path):
    call(worker_calls.print_natively, "warm")
    pid = call(os.getpid)
    with pytest.raises(ToolError, match=r"the tool did not finish in 0.5 s.*\n.*about to hang"):
        call(worker_calls.hang_holding_the_gil, tmp_path / "pid", timeout_s=0.5)
    assert not is_running(pid)
    assert call(os.getpid) != pid


def test_a_worker_that_takes_no_more_bytes_meets_the_deadline():
    os.kill(pid := call(os.getpid), signal.SIGSTOP)
    with pytest.raises(ToolError, match=r"the tool did not finish in 0\.3 s"):
        call(len, bytes(1 << 24), timeout_s=0.3)
    assert not is_running(pid)


def test_a_worker_of_ones_own_ends_with_its_block():
    shared = call(os.getpid)
    with own_worker():
        assert shared != (own := call(os.getpid)) == call(os.getpid)
    assert (is_running(own), call(os.getpid)) == (False, shared)


def test_worker_that_died_while_idle_is_replaced():
    pid = call(os.getpid)
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert call(abs, -3) == 3


def test_threads_get_their_own_answers_and_the_worker_outlives_them():
    stop_worker()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: call(abs, -n), range(50))) == list(range(50))
        pid = pool.submit(call, os.getpid).result()
    assert call(os.getpid) == pid


def test_working_directory_is_followed_but_shadows_nothing(tmp_path, monkeypatch):
    for name in ("pickle", "resource", "hilt"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    stop_worker()
    assert call(os.getcwd) == str(tmp_path)


def test_script_needs_no_main_guard_and_a_fork_gets_its_own_worker(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from hilt.passes.base.worker import run_isolated\n"
        "first = run_isolated(os.getpid, tool='t')\n"
        "if os.fork() == 0:\n"
        "    print(run_isolated(os.getpid, tool='t') != first)\n"
        "    raise SystemExit\n"
        "os.wait()\n"
        "print(run_isolated(os.getpid, tool='t') == first)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["True", "True"], done.stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_hung_worker_ends_with_its_parent(tmp_path, ending):
    pid_file = tmp_path / "pid"
    code = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "sys.path.append(sys.argv[1]);"
        "from hilt.passes.base.worker import run_isolated;"
        "from support.worker_calls import hang_holding_the_gil;"
        "run_isolated(hang_holding_the_gil, sys.argv[2], tool='t')"
    )
    with subprocess.Popen([sys.executable, "-c", code, TESTS, pid_file], stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
            parent.send_signal(ending)
            wait_until(lambda: not is_running(int(pid_file.read_text())))
        finally:
            parent.kill()
