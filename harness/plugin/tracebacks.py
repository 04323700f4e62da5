"""The traceback of one of hilt's errors shows the user's code alone. The message says the rest."""

import sysconfig
from types import FrameType, TracebackType

import pytest


def hide_own_frames(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """From the first call into hilt on, keep only the user's code that hilt called in turn."""
    last = excinfo.tb
    while last.tb_next and not is_hilts(last.tb_next.tb_frame):
        last = last.tb_next
    if not (entry := last.tb_next):
        return
    while entry:
        if not is_hilts(entry.tb_frame) and not _is_installed(entry):
            last.tb_next = entry
            last = entry
        entry = entry.tb_next
    last.tb_next = None
    excinfo.traceback = type(excinfo.traceback)(excinfo.tb)
    excinfo.value.__cause__ = None  # which also hides the context


def is_hilts(frame: FrameType) -> bool:
    """A hook that wraps the test is above the user's code, and does not count."""
    is_hook = frame.f_code.co_name == "pytest_pyfunc_call"
    return str(frame.f_globals.get("__name__")).startswith("hilt.") and not is_hook


def _is_installed(entry: TracebackType) -> bool:
    """Code that is frozen or generated has a name such as <string>."""
    folders = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    return entry.tb_frame.f_code.co_filename.startswith(("<", *folders))
