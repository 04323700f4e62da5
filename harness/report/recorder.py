"""Follows a pytest run, and keeps its report on disk up to date, and adds it to its history."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from hilt.targets.registry import TargetSpec

from ..errors import WeakCheckWarning
from ..history.commit import commit_of
from ..history.ledger import Ledger
from ..text import printable
from ..versions import code_digest, versions
from .files import PAGE_NAME, ReportFiles
from .plain import encode, excerpt
from .results import Result, describe_target, is_subtest
from .rows import Rows

_CUT_SHORT = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class Recorder:
    """A plugin, for the one process that sees every result. Making it replaces the folder's last report."""

    def __init__(
        self, folder: Path | None, root: Path, label: str, targets: Callable[[], Sequence[TargetSpec]]
    ) -> None:
        """Without a `folder` it writes no report. `root` is the project's."""
        self._folder = (folder or root).resolve()
        self._find_targets = targets
        self._targets: dict[str, dict[str, Any]] = {}
        self._rows = Rows()
        self._run: dict[str, Any] = {
            "finished": False,
            "started": _now(),
            "exit_status": None,
            "collected": None,
            "notes": [],
            "versions": versions(),
            "hilt_code": code_digest(),
            "commit": commit_of(root),
            "label": label,
            "firmware": {},
        }
        self._starting: Counter[str] = Counter()
        """The tests that are in their set-up, of which pytest has reported nothing yet."""

        self._latest: dict[object, Result] = {}
        """By worker. A result stays here until its worker's next, as warnings come after the last report."""

        self._ended = 0
        self._write_error: OSError | None = None
        self._ledger: Ledger | None = None
        self._files = ReportFiles(self._folder, self._encoded_run()) if folder else None

    def keep_history(self, path: Path) -> None:
        self._ledger = Ledger(path, self._run)

    def note(self, text: str) -> None:
        """Something that went wrong outside any test."""
        self._run["notes"].append(excerpt(text))
        self._update()

    def pytest_sessionstart(self) -> None:
        for spec in self._find_targets():
            self._column(describe_target(spec))
        self._update()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._expect([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if self._run["collected"] is None:
            self._expect(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            result = Result(report.nodeid, report.nodeid, "")
            result.add(report, self._folder)
            self._settle(result)
            self._update()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._starting[nodeid] += 1
        self._update()

    # Last, as other plugins may still change the outcome.
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker = getattr(report, "node", None)
        result = self._latest.get(worker)
        if not (result and result.id == report.nodeid):
            result = self._take_over(report.nodeid, worker) or result
        if result is None or result.id != report.nodeid or (result.ended and report.when == "setup"):
            if result:
                self._settle(result)
            place = self._rows.place(report.nodeid, getattr(report, "hilt_column", None))
            result = self._latest[worker] = Result(report.nodeid, *place)
        if target := getattr(report, "hilt_target", None):  # that of `connect` shows only once it is used
            result.test, result.target = self._rows.place(result.id, target["name"])[0], self._column(target)
        self._starting -= Counter([report.nodeid])
        self._ended -= result.ended
        result.add(report, self._folder)
        self._ended += result.ended
        for _, record, connected in getattr(report, "hilt_checks", ()):
            column = self._column(connected) if connected else result.target
            ran_on = self._targets.get(column, {}).get("ran_on", [])
            where = {"engine": record["engine"], "device": record["device"]}
            if record["outcome"] != "error" and where not in ran_on:
                ran_on.append(where)
            if record["outcome"] != "error" and (firmware := record["hashes"].get("firmware")):
                self._run["firmware"][record["device"] or record["engine"]] = firmware
        if not is_subtest(report):  # or a test with many would be written once for each
            self._update()

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        if issubclass(warning_message.category, WeakCheckWarning):
            for result in self._latest.values():
                if result.id == nodeid and (text := str(warning_message.message)) not in result.warnings:
                    result.warnings.append(text)
                    self._update()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self.note(f"worker {node.gateway.id} went down: {error}")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.note(excinfo.exconly())

    def pytest_internalerror(self, excrepr: object) -> None:
        self.note(str(excrepr))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        collected, status = self._run["collected"], session.exitstatus
        ran_all = collected is not None and self._ended >= collected
        self._run |= {"finished": ran_all and status not in _CUT_SHORT, "exit_status": int(status)}
        if ledger := self._ledger:
            for result in self._latest.values():
                result.history = ledger.judge(result.plain())
            ledger.finish()
        try:
            if self._files:
                self._files.rewrite(self._unsettled(), self._encoded_run())
        except OSError as error:
            self._write_error = error
        if self._write_error or (ledger and ledger.problem):
            session.exitstatus = status or pytest.ExitCode.INTERNAL_ERROR

    def pytest_unconfigure(self) -> None:
        if self._ledger:
            self._ledger.close()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._ledger:
            terminalreporter.section("hilt history")
            for line in (*self._ledger.lines(), *filter(None, [self._ledger.problem])):
                terminalreporter.line(printable(line))
        if self._write_error:
            terminalreporter.line(printable(f"hilt: the report is incomplete: {self._write_error}"), red=True)
        elif self._files:
            terminalreporter.write_sep("-", printable(f"hilt report: {self._folder / PAGE_NAME}"))

    def _settle(self, result: Result) -> None:
        if self._ledger:
            result.history = self._ledger.judge(result.plain())
        if self._files:
            self._files.settle(result.encoded())

    def _column(self, target: dict[str, str], number: int = 1) -> str:
        """Its name in the report. With another lab file, one name may stand for other devices."""
        name = target["name"] + f" ({number})" * (number > 1)
        known = self._targets.setdefault(name, {**target, "name": name, "ran_on": []})
        return name if known["description"] == target["description"] else self._column(target, number + 1)

    def _take_over(self, test: str, worker: object) -> Result | None:
        """The result of a test whose worker crashed, and that `worker` runs again."""
        for other, result in self._latest.items():
            if result.id == test and result.awaits_rerun and result.outcome == "crashed":
                if previous := self._latest.get(worker):
                    self._settle(previous)
                self._latest[worker] = self._latest.pop(other)
                return result
        return None

    def _expect(self, ids: Sequence[str]) -> None:
        self._rows = Rows(ids, list(self._targets))
        self._run["collected"] = len(ids)
        self._update()

    def _update(self) -> None:
        with suppress(OSError):  # no reason to stop the tests: the next write makes up for it
            if self._files:
                self._files.update(self._unsettled(), self._encoded_run())

    def _unsettled(self) -> list[bytes]:
        again = {result.id for result in self._latest.values() if result.awaits_rerun}
        starting = [Result(test, *self._rows.place(test)) for test in self._starting if test not in again]
        return [result.encoded() for result in (*self._latest.values(), *starting)]

    def _encoded_run(self) -> bytes:
        history = {"runs": self._ledger.run_names} if self._ledger else None
        return encode(
            {**self._run, "updated": _now(), "targets": list(self._targets.values()), "history": history}
        )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
