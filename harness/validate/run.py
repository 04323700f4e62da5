"""Takes a target through the tests, and keeps the report on disk up to date."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tqdm import tqdm

from hilt.fixtures import zoo
from hilt.passes.base.errors import ConfigError, HiltError, ToolError
from hilt.targets.engine import Engine
from hilt.targets.errors import DeviceError
from hilt.targets.lab.pool.health import check_health
from hilt.targets.lab.pool.loans import Borrower
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.registry import TargetSpec

from ..target import Target
from ..text import did_you_mean
from . import report, suite
from .bench import Attempt, Bench
from .bundles import Bundles
from .identity import identify
from .privacy import scrubber
from .results import ZOO, Outcome, Status, Validation

FAULTS_IN_A_ROW = 3
"""After so many the rest of an operator is left out, and after three times as many the run ends."""

_SAVE_EVERY_S = 1.0
_BAR = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"


class Validator:
    def __init__(self, spec: TargetSpec, operators: Sequence[str], folder: Path) -> None:
        """Without `operators`, all that apply. Starts nothing."""
        self._spec, self._folder, self._scrub = spec, folder, scrubber(spec)
        self._profile, scope = _scope(spec)
        chosen = _choose(operators, [ZOO, *(suite.operators() if self._profile else ())], scope)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.validation = Validation(spec.requested, spec.name, scope, chosen, started)
        self._bundles = Bundles(folder, self._scrub)
        self._began = self._saved = time.monotonic()
        self._faults = 0
        self._gaps: list[str] = []

    def execute(self) -> None:
        """However this ends, the report on disk holds the results so far."""
        validation = self.validation
        self._spec.require_tools()
        self._save()
        self._bundles.clear()
        try:
            with closing(Roster()) as roster:
                self._identify(roster.borrower)
                with Target(self._spec, roster=roster) as target:
                    self._run_all(target.session.engine, Bench(target))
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

    def _identify(self, borrower: Borrower) -> None:
        devices = self.validation.devices
        for member in self._spec.members:
            devices.append({key: self._scrub(value) for key, value in identify(member, borrower).items()})
        self._save()

    def _run_all(self, engine: Engine, bench: Bench) -> None:
        _require_health(engine, "before the first test")
        operators = self.validation.operators
        # An operator's tests are counted only once they are made, so each operator is one unit of the bar.
        with tqdm(total=len(operators), bar_format=_BAR, leave=False, disable=None, miniters=0) as bar:
            for done, operator in enumerate(operators):
                bar.set_description_str(f"{operator}: making its tests")
                tests, faults = self._tests(operator, bench), 0
                for index, (name, attempt) in enumerate(tests.items()):
                    bar.set_description_str(f"{operator} {index + 1}/{len(tests)}", refresh=False)
                    bar.update(max(0, done + index / len(tests) - bar.n))
                    if faults >= FAULTS_IN_A_ROW:
                        detail = f"left out after {faults} device faults in a row"
                        self.validation.outcomes.append(Outcome(operator, name, Status.NOT_RUN, detail))
                    else:
                        faults = self._watch(engine, self._run_one(operator, name, attempt), faults)
                self._save()

    def _tests(self, operator: str, bench: Bench) -> dict[str, Callable[[], Attempt]]:
        if operator == ZOO:
            return {name: partial(bench.try_model, name) for name in zoo.NAMES}
        assert self._profile
        try:
            tests = suite.tests_of(operator)
        except ToolError as error:
            self.validation.outcomes.append(
                Outcome(operator, operator, Status.ERROR, self._scrub(str(error)))
            )
            self._gaps.append(f"the tests of {operator} could not be made")
            return {}

        def attempt(name: str) -> Attempt:
            return bench.try_test(tests[name])

        return {name: partial(attempt, name) for name in tests.names(self._profile)}

    def _run_one(self, operator: str, name: str, attempt: Callable[[], Attempt]) -> Outcome:
        began = time.monotonic()
        try:
            result = attempt()
        except ConfigError:  # no other test would fare better
            raise
        except Exception as error:
            result = Attempt(Status.ERROR, _describe(error))
        seconds = round(time.monotonic() - began, 3)
        failure = result.failure
        bundle = self._bundles.write(operator, name, failure, result.detail) if failure else None
        detail, device = self._scrub(result.detail), self._scrub(result.device)
        outcome = Outcome(operator, name, result.status, detail, result.cause, device, seconds, bundle)
        self.validation.outcomes.append(outcome)
        if time.monotonic() - self._saved > _SAVE_EVERY_S:
            self._save()
        return outcome

    def _watch(self, engine: Engine, outcome: Outcome, faults: int) -> int:
        """The operator's new count of faults in a row. Raises once the device is not worth more tests."""
        if outcome.status in (Status.PASSED, Status.FAILED, Status.EXPLAINED):
            self._faults = faults = 0
        elif outcome.status == Status.DEVICE_FAULT:
            self._faults, faults = self._faults + 1, faults + 1
            self._save()
            _require_health(engine, f"after {outcome.test}")
            if self._faults >= 3 * FAULTS_IN_A_ROW:
                raise DeviceError(f"{self._spec.requested} gave no result for {self._faults} tests in a row")
        return faults

    def _save(self) -> None:
        self.validation.seconds = time.monotonic() - self._began
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            report.save(self.validation, self._folder)
        except OSError as error:
            raise ConfigError(
                f"cannot write the report in {self._folder}: {error.strerror}; choose a folder with --output"
            ) from error
        self._saved = time.monotonic()


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, HiltError) else f"hilt broke: {error!r}"


def _require_health(engine: Engine, when: str) -> None:
    try:
        check_health(engine)
    except DeviceError as error:
        raise DeviceError(f"{engine.name} failed its health check {when}: {error}") from error


def _scope(spec: TargetSpec) -> tuple[str | None, str]:
    """The profile whose conformance tests apply, if any, and that in words."""
    if spec.create().is_reference:
        return None, "Only the zoo applies: this engine is the reference model that judges conformance tests."
    if not spec.capabilities.takes_tosa:
        return None, "Only the zoo applies: this engine runs ONNX graphs, not TOSA."
    if spec.capabilities.profile == "int":
        return suite.PROFILE, "The zoo and the conformance tests of TOSA's integer profile apply."
    return "tosa-pro-fp", (
        "The zoo applies, and those conformance tests that TOSA's floating-point profile shares with the "
        "integer one. Only the zoo tests floating-point arithmetic."
    )


def _choose(given: Sequence[str], known: list[str], scope: str) -> list[str]:
    names = [name.strip().lower() for value in given for name in value.split(",") if name.strip()]
    if given and not names:
        raise ConfigError(f"--operator is empty; choose from {', '.join(known)}")
    for name in names:
        if name not in known:
            suggestion = did_you_mean(name, known)
            raise ConfigError(
                f"there are no tests of '{name}'{suggestion}\n  {scope}\n  operators: {', '.join(known)}"
            )
    return list(dict.fromkeys(names)) or known
