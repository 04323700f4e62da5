"""Names from models and logs from devices reach pytest's output as text.

hilt's own errors see to that themselves. This covers what other code says on hilt's behalf.
"""

import logging
import warnings
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from traceback import walk_tb
from typing import Any

import pytest

from hilt.passes.base.errors import HiltError

from ..cli.terminal import printable_output
from ..errors import WeakCheckWarning
from ..text import printable
from .case_files import CaseItem
from .records import TARGET
from .tracebacks import is_hilts

_LOGGERS = ("hilt", "onnx_ir", "onnxscript")


def pytest_configure(config: pytest.Config) -> None:
    vars(config.option).setdefault("fulltrace", False)  # which `-p no:terminal` takes away
    config.pluginmanager.register(_Warnings(), "hilt-warnings")
    make_record = logging.getLogRecordFactory()

    def make_printable_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if str(record.name).partition(".")[0] in _LOGGERS:
            with suppress(KeyError, TypeError, ValueError):  # a wrong format, which the handler reports
                record.msg, record.args = printable(record.getMessage()), None
        return record

    logging.setLogRecordFactory(make_printable_record)
    config.add_cleanup(partial(logging.setLogRecordFactory, make_record))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """All that a case file's test prints is hilt's."""
    __tracebackhide__ = True
    if not isinstance(pyfuncitem, CaseItem):
        return (yield)
    with printable_output():
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Outermost. A traceback may quote a library's error, a note or a path; it then loses its colours."""
    report = yield
    if call.excinfo and not isinstance(report.longrepr, tuple) and _came_from_hilt(call.excinfo.value):
        text = report.longreprtext
        if (escaped := printable(text)) != text:
            report.longrepr = escaped
    return report


def _came_from_hilt(error: BaseException) -> bool:
    waiting, seen = [error], set()
    while waiting:
        seen.add(id(each := waiting.pop()))
        if isinstance(each, HiltError) or any(is_hilts(frame) for frame, _ in walk_tb(each.__traceback__)):
            return True
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        waiting += [e for e in (each.__cause__, each.__context__, *members) if e and id(e) not in seen]
    return False


class _Warnings:
    """In a test that takes `hilt`, any library that reads the model may quote its names."""

    def __init__(self) -> None:
        self._test: pytest.Item | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._test = item

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        test, text = self._test, str(warning_message.message)
        uses_hilt = test is not None and test.nodeid == nodeid and TARGET in test.stash
        if (uses_hilt or issubclass(warning_message.category, WeakCheckWarning)) and printable(text) != text:
            warning_message.message = printable(text)
