"""The options that choose targets and the lab, and the header that names them."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.startup import collecting_afterwards
from hilt.targets.engine import Connections
from hilt.targets.lab.discovery import DEFAULT_NAME, find_lab, lab_files
from hilt.targets.lab.parcel import pack_lab, unpack_lab
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec, resolve_all

from ..text import printable
from .foreign_target import given_names, is_meant_for_hilt
from .settings import add_setting, option_group, path_setting, usage_error

if TYPE_CHECKING:
    from hilt.targets.lab.file import Lab


_TARGET_HELP = (
    "PLATFORM[:ENGINE], or a device of the lab file, to run hilt's tests on; "
    f"repeat or separate by commas (default: {DEFAULT_TARGET})"
)
_LAB_HELP = (
    "the file that lists the lab's devices "
    f"(default: the project's {DEFAULT_NAME}, in or above the current folder or the root folder)"
)

_TARGETS = pytest.StashKey[list[TargetSpec]]()
CONNECTIONS = pytest.StashKey[Connections]()
"""This process's simulators and boards, which stay up until the run ends."""

ROSTER = pytest.StashKey[Roster]()

_TYPED_FOREIGN = pytest.StashKey[list[str]]()
_FOREIGN = pytest.StashKey[list[str]]()
"""The names in a `--target` that another plugin owns."""

_PARSER = pytest.StashKey[pytest.Parser]()
_LAB: pytest.StashKey[Lab | None] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _add_target_option(parser, "--hilt-target")
    parser.addini("hilt_target", _TARGET_HELP, type="args")
    add_setting(parser, "hilt_lab", "FILE", _LAB_HELP)
    if config := pluginmanager.get_plugin("pytestconfig"):
        config.stash[_PARSER] = parser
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
        early_config.stash[_TYPED_FOREIGN] = values
    return result


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_FOREIGN] = given_names(config, config.stash[_PARSER], config.stash.get(_TYPED_FOREIGN, []))
    config.stash[CONNECTIONS] = {}
    roster = config.stash[ROSTER] = Roster(awaits_first_contact=True)
    if parcel := _from_controller(config):
        roster.run, roster.seat = parcel["run"], parcel["seat"]
    if _requested(config) or config.getoption("hilt_lab"):
        targets_of(config)  # a wrong one, a wrong lab file or a missing tool stops the run here


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A pytest-xdist worker on another machine may have neither the lab file nor the ini file."""
    config, roster = node.config, node.config.stash[ROSTER]
    parcel = {"run": roster.run, "seat": roster.seat, "targets": []}
    roster.seat += 1
    try:
        parcel |= {"lab": pack_lab(lab_of(config)), "targets": _target_names(config)}
    except ConfigError as error:  # which matters only if the suite turns out to use hilt
        parcel["problem"] = str(error)
    node.workerinput["hilt"] = parcel


def pytest_unconfigure(config: pytest.Config) -> None:
    with ExitStack() as stack:
        if ROSTER in config.stash:
            stack.callback(config.stash[ROSTER].close)  # last, as it gives borrowed devices back
        for connection in config.stash.get(CONNECTIONS, {}).values():
            stack.callback(connection.close)


def pytest_report_header(config: pytest.Config) -> list[str]:
    return _header(config) if _requested(config) else []


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    """Where no target was asked for, only collection shows whether the suite uses hilt."""
    if _requested(config) or config.get_verbosity() < 0:
        return []
    return (
        _header(config) if any("_hilt_target" in getattr(item, "fixturenames", ()) for item in items) else []
    )


def _add_target_option(parser: pytest.Parser, flag: str) -> None:
    option_group(parser).addoption(
        flag, action="append", dest="hilt_target", metavar="TARGET", help=_TARGET_HELP
    )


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


def targets_of(config: pytest.Config) -> list[TargetSpec]:
    if _TARGETS not in config.stash:
        config.stash[_TARGETS] = _resolve_targets(config)
    return config.stash[_TARGETS]


def _from_controller(config: pytest.Config) -> dict[str, Any]:
    """Empty, except in a pytest-xdist worker."""
    return dict(getattr(config, "workerinput", {}).get("hilt", {}))


def lab_of(config: pytest.Config) -> Lab | None:
    if "problem" in (parcel := _from_controller(config)):
        raise ConfigError(parcel["problem"])
    if _LAB not in config.stash:
        named = path_setting(config, "hilt_lab")
        config.stash[_LAB] = unpack_lab(parcel["lab"]) if parcel else find_lab(named, *_lab_folders(config))
    return config.stash[_LAB]


def device_names(config: pytest.Config) -> list[str]:
    return lab.names if (lab := lab_of(config)) else []


def _lab_folders(config: pytest.Config) -> list[Path]:
    return [config.invocation_params.dir, config.rootpath]


def _target_names(config: pytest.Config) -> list[str]:
    if parcel := _from_controller(config):
        return list(parcel["targets"])
    return list(config.getoption("hilt_target") or _borrowed(config) or config.getini("hilt_target"))


def _borrowed(config: pytest.Config) -> list[str]:
    """hilt's names in another plugin's --target."""
    return [name for name in config.stash.get(_FOREIGN, []) if is_meant_for_hilt(name, device_names(config))]


def _resolve_targets(config: pytest.Config) -> list[TargetSpec]:
    try:
        specs = resolve_all(_target_names(config), lab_of(config))
        with collecting_afterwards():
            for spec in specs:
                spec.require_tools()
    except ConfigError as error:
        raise usage_error(error) from None
    return specs


def _header(config: pytest.Config) -> list[str]:
    targets = targets_of(config)
    lines = [f"{spec.name} ({spec.description})" for spec in targets]
    if (lab := lab_of(config)) and any(spec.device for spec in targets):
        lines.append(f"the lab file is {lab.path}")
    return [printable(f"hilt: {line}") for line in (*lines, *passed_over(config))]


def passed_over(config: pytest.Config, test_folders: Iterable[Path] = ()) -> Iterator[str]:
    """A line for each thing that the user may take to choose the device, and that does not."""
    if not config.getoption("hilt_target"):
        borrowed = _borrowed(config)
        if others := [name for name in config.stash[_FOREIGN] if name not in borrowed]:
            yield (
                f"--target belongs to another plugin here, and hilt knows no {', '.join(others)}; "
                "its own option is --hilt-target"
            )
    lab = lab_of(config)
    takes_a_lab = any(spec.engine for spec in resolve_all(_target_names(config), lab))
    if takes_a_lab and config.getoption("hilt_lab") is None:
        in_use = lab.path.resolve() if lab else None
        for path in lab_files(*_lab_folders(config), *test_folders):
            if path.resolve() != in_use:
                yield f"{path} is not read; to use its devices, name it with --hilt-lab"
