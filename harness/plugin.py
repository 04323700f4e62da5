"""The pytest plugin: options, the `hilt` fixture, header and summary.

Every suite in the environment loads this file, so it imports nothing heavy and says nothing unless used.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from hilt.passes.errors import ConfigError, HiltError
from hilt.targets.engine_kinds import Connections
from hilt.targets.pool.roster import Incident, Roster
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec, resolve_all

from .activity import Activity, summarize, summarize_incidents
from .lab_file import DEFAULT_NAME, find_lab
from .lab_parcel import pack_lab, unpack_lab

if TYPE_CHECKING:
    from hilt.targets.engine import Engine
    from hilt.targets.lab import Lab

    from .target import Target

_TARGET_HELP = (
    "PLATFORM[:ENGINE], or a device of the lab file, to run hilt's tests on; "
    f"repeat or separate by commas (default: {DEFAULT_TARGET})"
)
_LAB_HELP = (
    f"the file that lists the lab's devices (default: {DEFAULT_NAME} in the root folder, if it is there)"
)

_TARGETS = pytest.StashKey[list[TargetSpec]]()
_CONNECTIONS = pytest.StashKey[Connections]()
"""This process's simulators and boards, which stay up until the run ends."""

_ROSTER = pytest.StashKey[Roster]()

_OPENED = pytest.StashKey[tuple[TargetSpec, "Engine"]]()
"""On a test: what its fixture runs on."""

_FOREIGN_TARGETS = pytest.StashKey[list[str]]()
"""The values of a `--target` that another plugin owns."""

_ACTIVITIES = pytest.StashKey[list[tuple[str, Activity]]]()
"""On a test: what it has run since its last report, and where."""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _add_target_option(parser, "--hilt-target")
    parser.addini("hilt_target", _TARGET_HELP, type="args")
    parser.getgroup("hilt").addoption("--hilt-lab", metavar="FILE", help=_LAB_HELP)
    parser.addini("hilt_lab", _LAB_HELP)
    # A plugin that a conftest.py loads comes too late for the hook below.
    if any(name.endswith("conftest.py") for name, _ in pluginmanager.list_name_plugin()):
        _claim_short_option(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    """Take `--target` last, when every other plugin and conftest.py has had its chance to."""
    separate = [value for flag, value in pairwise(args) if flag == "--target"]
    values = separate + [arg.removeprefix("--target=") for arg in args if arg.startswith("--target=")]
    early = early_config.known_args_namespace
    if separate and not _is_claimed(parser):
        for value in separate:  # so far these have passed for paths, which would hide `testpaths`
            with suppress(ValueError):
                early.file_or_dir.remove(value)
    result = yield
    if (values or "--target" in args or early.help) and not _claim_short_option(parser):
        early_config.stash[_FOREIGN_TARGETS] = values
    return result


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Summary(), "hilt-summary")
    config.stash[_CONNECTIONS] = {}
    roster = config.stash[_ROSTER] = Roster()
    if parcel := _from_controller(config):
        roster.run, roster.seat = parcel["run"], parcel["seat"]
    if _requested(config) or config.getoption("hilt_lab"):
        _targets(config)  # a wrong one, a wrong lab file or a missing tool stops the run here


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A pytest-xdist worker on another machine may have neither the lab file nor the ini file."""
    config, roster = node.config, node.config.stash[_ROSTER]
    parcel = {"run": roster.run, "seat": roster.seat, "targets": _target_names(config)}
    roster.seat += 1
    try:
        parcel["lab"] = pack_lab(_lab(config))
    except ConfigError as error:  # which matters only if the suite turns out to use hilt
        parcel["problem"] = str(error)
    node.workerinput["hilt"] = parcel


def pytest_unconfigure(config: pytest.Config) -> None:
    if _ROSTER in config.stash:
        config.stash[_ROSTER].close()
    for connection in config.stash.get(_CONNECTIONS, {}).values():
        connection.close()


def pytest_report_header(config: pytest.Config) -> list[str]:
    return _header(config) if _requested(config) else []


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    """Where no target was asked for, only collection shows whether the suite uses hilt."""
    if _requested(config) or config.get_verbosity() < 0:
        return []
    return (
        _header(config) if any("_hilt_target" in getattr(item, "fixturenames", ()) for item in items) else []
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_hilt_target" in metafunc.fixturenames:
        targets = _targets(metafunc.config)
        metafunc.parametrize("_hilt_target", targets, ids=[spec.given for spec in targets], indirect=True)


@pytest.fixture
def _hilt_target(request: pytest.FixtureRequest) -> TargetSpec:
    targets: list[TargetSpec] = [request.param] if hasattr(request, "param") else _targets(request.config)
    if len(targets) > 1:
        pytest.fail(
            "to run on several targets, a test function must name `hilt` as an argument", pytrace=False
        )
    return targets[0]


@pytest.fixture
def hilt(request: pytest.FixtureRequest, _hilt_target: TargetSpec) -> Iterator[Target]:
    """A connected target, with `check(model, *inputs)` and `run(model, *inputs)`. See --target."""
    from .target import Target

    activities = request.node.stash.setdefault(_ACTIVITIES, [])
    roster = request.config.stash[_ROSTER]
    roster.purpose = request.node.nodeid
    engine = _hilt_target.open(request.config.stash[_CONNECTIONS], roster)
    request.node.stash[_OPENED] = (_hilt_target, engine)

    def record(activity: Activity) -> None:
        ran = engine if _hilt_target.others else _hilt_target  # a pool goes by the member that has just run
        activities.append((f"{ran.name} ({ran.description})", activity))

    with Target(engine, record) as target:
        yield target


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if call.excinfo and isinstance(call.excinfo.value, HiltError) and not item.config.getoption("fulltrace"):
        _hide_own_frames(call.excinfo)
    report = yield
    if _OPENED not in item.stash:
        return report
    spec, engine = item.stash[_OPENED]
    if log := engine.take_log():
        source = spec.name if spec.others else spec.device or spec.name
        report.sections.append((f"Captured log of {source} {call.when}", log))
    # An attribute of the report is what travels from a pytest-xdist worker to the controller.
    if incidents := item.config.stash[_ROSTER].incidents:
        report.sections.append((f"Captured faults of the lab {call.when}", "\n".join(map(str, incidents))))
        report.__dict__["hilt_incidents"] = [asdict(incident) for incident in incidents]
        properties = [(f"hilt_{incident.kind}", str(incident)) for incident in incidents]
        item.user_properties += properties
        report.user_properties += properties
        incidents.clear()
    if activities := item.stash[_ACTIVITIES]:
        report.__dict__["hilt_activities"] = [(where, asdict(activity)) for where, activity in activities]
        activities.clear()
    if call.when == "teardown":
        del item.stash[_OPENED]
    return report


class _Summary:
    def __init__(self) -> None:
        self._by_target: dict[str, list[Activity]] = {}
        self._incidents: list[tuple[str, Incident]] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for where, fields in getattr(report, "hilt_activities", ()):
            self._by_target.setdefault(where, []).append(Activity(**fields))
        for fields in getattr(report, "hilt_incidents", ()):
            self._incidents.append((report.nodeid, Incident(**fields)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._by_target:
            terminalreporter.section("hilt")
        for target, activities in sorted(self._by_target.items()):
            terminalreporter.line(target)
            for line in summarize(activities):
                terminalreporter.line(f"  {line}")
        if self._incidents:
            terminalreporter.line("faults of the lab", yellow=True)
            for line in summarize_incidents(self._incidents):
                terminalreporter.line(f"  {line}")


def _add_target_option(parser: pytest.Parser, flag: str) -> None:
    group = parser.getgroup("hilt", "checking models on devices")
    group.addoption(flag, action="append", dest="hilt_target", metavar="TARGET", help=_TARGET_HELP)


def _is_claimed(parser: pytest.Parser) -> bool:
    try:
        return not parser.parse_known_and_unknown_args(["--target=probe"])[1]
    except pytest.UsageError:  # its owner does not like the value
        return True


def _claim_short_option(parser: pytest.Parser) -> bool:
    if _is_claimed(parser):
        return False
    _add_target_option(parser, "--target")
    return True


def _requested(config: pytest.Config) -> list[str]:
    return list(config.getoption("hilt_target") or config.getini("hilt_target"))


def _targets(config: pytest.Config) -> list[TargetSpec]:
    if _TARGETS not in config.stash:
        config.stash[_TARGETS] = _resolve_targets(config)
    return config.stash[_TARGETS]


def _lab_path(config: pytest.Config) -> Path | None:
    """A path on the command line starts at the current folder, and one in the ini file at that file's."""
    if (option := config.getoption("hilt_lab")) is not None:
        return config.invocation_params.dir / Path(option).expanduser()
    if setting := config.getini("hilt_lab"):
        return (config.inipath.parent if config.inipath else config.rootpath) / Path(setting).expanduser()
    return None


def _from_controller(config: pytest.Config) -> dict[str, Any]:
    """Empty, except in a pytest-xdist worker."""
    return dict(getattr(config, "workerinput", {}).get("hilt", {}))


def _lab(config: pytest.Config) -> Lab | None:
    if not (parcel := _from_controller(config)):
        return find_lab(_lab_path(config), config.rootpath)
    if "problem" in parcel:
        raise ConfigError(parcel["problem"])
    return unpack_lab(parcel["lab"])


def _target_names(config: pytest.Config) -> list[str]:
    if parcel := _from_controller(config):
        return list(parcel["targets"])
    # Names that are plainly ours count even in another plugin's option, or the default would stand in.
    borrowed = [
        name
        for value in config.stash.get(_FOREIGN_TARGETS, [])
        for name in value.split(",")
        if name.strip().lower().startswith(("corstone", "tosa"))
    ]
    return list(config.getoption("hilt_target") or borrowed or config.getini("hilt_target"))


def _resolve_targets(config: pytest.Config) -> list[TargetSpec]:
    try:
        specs = resolve_all(_target_names(config), _lab(config))
        for spec in specs:
            spec.require_tools()
    except ConfigError as error:
        raise pytest.UsageError(f"hilt: {error}") from None
    return specs


def _header(config: pytest.Config) -> list[str]:
    lines = [f"hilt: {spec.name} ({spec.description})" for spec in _targets(config)]
    if config.stash.get(_FOREIGN_TARGETS, None) and not config.getoption("hilt_target"):
        lines.append("hilt: --target belongs to another plugin here; hilt's own option is --hilt-target")
    return lines


def _hide_own_frames(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    """End the traceback at the user's call. The message says the rest."""
    entry = excinfo.tb
    while entry.tb_next and not entry.tb_next.tb_frame.f_globals.get("__name__", "").startswith("hilt."):
        entry = entry.tb_next
    if entry.tb_next:
        entry.tb_next = None
        excinfo.traceback = type(excinfo.traceback)(excinfo.tb)
        excinfo.value.__cause__ = None  # which also hides the context
