"""A test's reports, one attempt at a time, since pytest-rerunfailures runs a failed test again."""

from collections import defaultdict
from collections.abc import Callable

import pytest

from ..report.results import is_rerun


class Attempts:
    """A plugin. It gives `take` the reports of each attempt, and whether another attempt replaces it."""

    def __init__(self, take: Callable[[list[pytest.TestReport], bool], None]) -> None:
        self._take = take
        self._open: defaultdict[str, list[pytest.TestReport]] = defaultdict(list)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._close(nodeid)  # a worker that crashed has not finished its attempt

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._open[report.nodeid].append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._close(nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for test in list(self._open):
            self._close(test)

    def _close(self, test: str) -> None:
        if reports := self._open.pop(test, None):
            self._take(reports, any(map(is_rerun, reports)))
