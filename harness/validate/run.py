"""Takes a target's devices through the tests, and keeps the report on disk up to date."""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from tqdm import tqdm

from hilt.fixtures import zoo
from hilt.passes.base.errors import ConfigError, HiltError, ToolError
from hilt.targets.engine import Engine
from hilt.targets.errors import DeviceError
from hilt.targets.lab.pool.health import check_health
from hilt.targets.lab.pool.loans import Borrower
from hilt.targets.registry import TargetSpec

from ..errors import WeakCheckWarning
from ..target import Target
from ..versions import versions
from . import report, suite
from .bench import Attempt, Bench
from .bundles import Bundles
from .identity import identify, model_of
from .levels import quick_tests
from .privacy import scrubber
from .results import UNSETTLED, ZOO, Level, Outcome, Status, Validation
from .selection import choose, profile_of
from .stored import difference, read_validation

FAULTS_IN_A_ROW = 3
"""After so many the rest of an operator is left out, and after three times as many a device is."""

_SAVE_EVERY_S = 1.0
_STOP_WAIT_S = 5.0
_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"


class _Test(NamedTuple):
    operator: str
    name: str
    attempt: Callable[[Bench], Attempt]


class Validator:
    def __init__(
        self, spec: TargetSpec, operators: Sequence[str], level: Level | None, folder: Path, *, resumes: bool
    ) -> None:
        """Without `operators`, all that apply. Starts nothing."""
        self._spec, self._folder, self._scrub = spec, folder, scrubber(spec)
        self._profile, applies = profile_of(spec)
        offered = [ZOO, *(suite.operators() if self._profile else ())]
        self.validation = Validation(
            spec.requested,
            spec.name,
            applies,
            offered,
            choose(operators, offered, applies),
            level or "full",
            versions() | {"tosa": suite.TOSA_VERSION},
            datetime.now(UTC).isoformat(timespec="seconds"),
        )
        self._bundles = Bundles(folder, lambda text: self._scrub(text))
        self._is_resumed = resumes and (folder / report.JSON_NAME).exists()
        if self._is_resumed:
            self._go_on_with(read_validation(folder), bool(operators), level)
        self._saved = time.monotonic()
        self._began = self._saved - self.validation.seconds
        self._taking, self._recording, self._stopped = threading.Lock(), threading.RLock(), threading.Event()
        self._planned: dict[str, set[str]] = {}
        self._faults: Counter[str] = Counter()
        """By operator, in a row."""

        self._gaps: list[str] = []
        self._lost: list[Exception] = []

    def execute(self) -> None:
        """However this ends, the report on disk holds the results so far."""
        validation = self.validation
        self._spec.require_tools()
        self._save()
        if not self._is_resumed:
            self._bundles.clear()
        try:
            with closing(Borrower()) as borrower, warnings.catch_warnings():
                warnings.simplefilter("ignore", WeakCheckWarning)
                self._identify(borrower)
                self._spread()
            if validation.counts()[Status.NOT_RUN]:
                self._gaps.append("tests were left out after device faults")
            validation.unfinished = "; ".join(self._gaps) or None
        except KeyboardInterrupt:
            validation.unfinished = "it was interrupted"
            raise
        except Exception as error:
            validation.unfinished = self._scrub(_describe(error))
            raise
        finally:
            self._save()

    def _go_on_with(self, earlier: Validation, has_operators: bool, level: Level | None) -> None:
        now = self.validation
        settings = [{key: str(x) for key, x in each.create().settings.items()} for each in self._spec.members]
        settings = [{key: self._scrub(x) for key, x in each.items()} for each in settings]
        if why := difference(earlier, replace(now, devices=settings)):
            raise ConfigError(
                f"the report in {self._folder} is of another set-up: {why}; "
                "choose a new folder with --output, or leave out --resume to replace it"
            )
        again = {each.operator for each in earlier.outcomes if each.status in UNSETTLED}
        now.operators = list(dict.fromkeys([*earlier.operators, *(now.operators if has_operators else ())]))
        now.level = "full" if "full" in (level, earlier.level) else "quick"
        now.started, now.seconds, now.devices = earlier.started, earlier.seconds, earlier.devices
        now.outcomes = [each for each in earlier.outcomes if each.status not in UNSETTLED]
        now.done = {operator: each for operator, each in earlier.done.items() if operator not in again}
        self._bundles.count(now.outcomes)

    def _identify(self, borrower: Borrower) -> None:
        found = [identify(member, borrower) for member in self._spec.members]
        self._scrub = scrubber(self._spec)  # which now knows the ports of borrowed devices
        found = [{key: self._scrub(value) for key, value in each.items()} for each in found]
        used = {each.device for each in self.validation.outcomes}
        earlier = [each for each in self.validation.devices if each.get("name") in used and each not in found]
        self.validation.devices = found + [each for each in earlier if "problem" not in each]
        self._save()

    def _spread(self) -> None:
        """Each device takes the next test as soon as it is free. The first works in this thread."""
        with tqdm(
            total=len(self.validation.operators), bar_format=_BAR, leave=False, disable=None, miniters=0
        ) as bar:
            tests = self._pending(bar)
            first, *others = (partial(self._work, index, tests) for index in range(len(self._spec.members)))
            threads = [threading.Thread(target=work, daemon=True) for work in others]
            try:
                for thread in threads:
                    thread.start()
                first()
                for thread in threads:
                    thread.join()  # Each of its waits has a deadline.
            finally:
                self._stopped.set()
                for thread in filter(threading.Thread.is_alive, threads):
                    thread.join(_STOP_WAIT_S)
        for error in self._lost:
            if len(self._lost) == len(self._spec.members) or not isinstance(error, DeviceError):
                raise error

    def _work(self, index: int, tests: Iterator[_Test]) -> None:
        member, faults = self._spec.members[index], 0
        try:
            with ExitStack() as stack:
                target = stack.enter_context(Target(member))
                model = Bench(stack.enter_context(Target(spec))) if (spec := model_of(member)) else None
                bench, engine = Bench(target, model), target.session.engine
                _require_health(engine, "before the first test")
                while test := self._take(tests):
                    faults = self._watch(engine, self._run_one(test, bench), faults)
        except Exception as error:
            self._lost.append(error)
            if isinstance(error, DeviceError):
                with self._recording:
                    self.validation.devices[index].setdefault("problem", self._scrub(str(error)))
            else:  # no other device would fare better
                self._stopped.set()

    def _take(self, tests: Iterator[_Test]) -> _Test | None:
        with self._taking:
            return None if self._stopped.is_set() else next(tests, None)

    def _pending(self, bar: "tqdm[NoReturn]") -> Iterator[_Test]:
        """An operator's tests are counted only once they are made, so each operator is a unit of the bar."""
        validation = self.validation
        settled = {(each.operator, each.test) for each in validation.outcomes}
        for number, operator in enumerate(validation.operators):
            if validation.done.get(operator) in (validation.level, "full"):
                continue
            self._save()
            bar.set_description_str(f"{operator}: making its tests")
            tests = self._tests(operator)
            for index, test in enumerate(tests):
                bar.set_description_str(f"{operator} {index + 1}/{len(tests)}", refresh=False)
                bar.update(max(0, number + index / len(tests) - bar.n))
                if (operator, test.name) in settled:
                    continue
                if (faults := self._faults[operator]) < FAULTS_IN_A_ROW:
                    yield test
                else:
                    detail = f"left out after {faults} device faults in a row"
                    self._record(Outcome(operator, test.name, Status.NOT_RUN, detail))

    def _tests(self, operator: str) -> list[_Test]:
        if operator == ZOO:
            found = [_Test(ZOO, name, partial(Bench.try_model, name=name)) for name in zoo.NAMES]
        else:
            try:
                found = self._conformance_tests(operator)
            except ToolError as error:
                self._record(Outcome(operator, operator, Status.ERROR, self._scrub(str(error))))
                self._gaps.append(f"the tests of {operator} could not be made")
                return []
        with self._recording:
            self._planned[operator] = {test.name for test in found}
        return found

    def _conformance_tests(self, operator: str) -> list[_Test]:
        assert self._profile
        names = (tests := suite.tests_of(operator)).names(self._profile)
        if self.validation.level == "quick":
            with Target(self._spec) as target:
                names = list(quick_tests(tests, self._profile, Bench(target).reaches_device))

        def attempt(name: str, bench: Bench) -> Attempt:
            return bench.try_test(tests[name])

        return [_Test(operator, name, partial(attempt, name)) for name in names]

    def _run_one(self, test: _Test, bench: Bench) -> Outcome:
        began, (operator, name, attempt) = time.monotonic(), test
        try:
            result = attempt(bench)
        except ConfigError:  # no other test would fare better
            raise
        except Exception as error:
            result = Attempt(Status.ERROR, _describe(error))
        seconds = round(time.monotonic() - began, 3)
        detail, device, failure = self._scrub(result.detail), self._scrub(result.device), result.failure
        with self._recording:
            bundle = self._bundles.write(operator, name, failure, result.detail) if failure else None
            facts = result.cause, device, seconds, bundle, result.on_model
            self._record(outcome := Outcome(operator, name, result.status, detail, *facts))
        return outcome

    def _record(self, outcome: Outcome) -> None:
        with self._recording:
            self.validation.outcomes.append(outcome)
            if time.monotonic() - self._saved > _SAVE_EVERY_S:
                self._save()

    def _watch(self, engine: Engine, outcome: Outcome, faults: int) -> int:
        """The device's new count of faults in a row. Raises once it is not worth more tests."""
        if outcome.status in (Status.PASSED, Status.FAILED, Status.EXPLAINED):
            self._faults[outcome.operator] = faults = 0
        elif outcome.status == Status.DEVICE_FAULT:
            self._faults[outcome.operator], faults = self._faults[outcome.operator] + 1, faults + 1
            self._save()
            _require_health(engine, f"after {outcome.test}")
            if faults >= 3 * FAULTS_IN_A_ROW:
                raise DeviceError(f"{engine.spec.label} gave no result for {faults} tests in a row")
        return faults

    def _save(self) -> None:
        validation = self.validation
        with self._recording:
            ran = {
                (each.operator, each.test) for each in validation.outcomes if each.status != Status.NOT_RUN
            }
            for operator, names in self._planned.items():
                if all((operator, name) in ran for name in names):
                    validation.done[operator] = validation.level
            validation.seconds = time.monotonic() - self._began
            report.save(validation, self._folder)
            self._saved = time.monotonic()


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, HiltError) else f"hilt broke: {error!r}"


def _require_health(engine: Engine, when: str) -> None:
    try:
        check_health(engine)
    except DeviceError as error:
        raise DeviceError(f"{engine.name} failed its health check {when}: {error}") from error
