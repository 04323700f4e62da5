"""The lab file's commands."""

import os
import time
from pathlib import Path

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.platforms.corstone.board.host import LocalHost


def has_ended(pid):
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_arguments_stay_text():
    command = ["echo", "$HOME; *", "load {elf}", "{other}"]
    assert LocalHost().run(command, {"elf": Path("/a b/x.elf")}, 10) == "$HOME; * load /a b/x.elf {other}"


@pytest.mark.parametrize(
    ("ending", "error", "message"),
    [
        ("echo no probe >&2; exit 3", DeviceError, "status 3:\nno probe"),
        ("echo erasing; wait", DeviceError, "within 0.5 s:\nerasing"),
        (f"sleep 0.1; kill -INT {os.getpid()}; wait", KeyboardInterrupt, None),
    ],
    ids=["failure", "deadline", "ctrl-c"],
)
def test_children_end_too(tmp_path, ending, error, message):
    script = f"(trap '' TERM; exec sleep 60) & echo $! > \"$0\"; {ending}"
    with pytest.raises(error, match=message):
        LocalHost().run(["sh", "-c", script, str(tmp_path / "pid")], {}, 0.5 if message else 10)
    assert has_ended(int((tmp_path / "pid").read_text()))


def test_command_in_one_item_is_explained():
    with pytest.raises(DeviceError, match=r"cannot start.*one argument per list item"):
        LocalHost().run(["echo cycle 3"], {}, 10)


def test_only_the_end_of_long_output_is_kept():
    output = LocalHost().run(["seq", "1000000"], {}, 30)
    assert output.endswith("\n1000000")
    assert len(output) < 5000
