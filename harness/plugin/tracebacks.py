"""The traceback of one of hilt's errors shows the user's code alone. The message says the rest."""

import sysconfig
from types import TracebackType

import pytest


def hide_own_frames(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """From the first call into hilt on, keep only the user's code that hilt called in turn."""
    last = excinfo.tb
    while last.tb_next and not _is_hilts(last.tb_next):
        last = last.tb_next
    if not (entry := last.tb_next):
        return
    while entry:
        if not _is_hilts(entry) and not _is_installed(entry):
            last.tb_next = entry
            last = entry
        entry = entry.tb_next
    last.tb_next = None
    excinfo.traceback = type(excinfo.traceback)(excinfo.tb)
    excinfo.value.__cause__ = None  # which also hides the context


def _is_hilts(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("hilt.")


def _is_installed(entry: TracebackType) -> bool:
    """Code that is frozen or generated has a name such as <string>."""
    folders = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
    return entry.tb_frame.f_code.co_filename.startswith(("<", *folders))
