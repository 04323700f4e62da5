"""`--hilt-report`, for report.json and index.html, and `--hilt-history`."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from hilt.passes.base.errors import ConfigError

from .records import IS_RECORDED, IS_REPORTED, TARGET, planned_target, take_profiles
from .settings import add_setting, path_setting, usage_error
from .targets import targets_of

if TYPE_CHECKING:
    from ..report.recorder import Recorder

_RUNS_NO_TEST = (
    "cacheshow",
    "collectonly",
    "help",
    "markers",
    "setuponly",
    "setupplan",
    "show_fixtures_per_test",
    "showfixtures",
    "version",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_setting(parser, "hilt_report", "DIR", "write report.json and index.html in this folder")
    add_setting(parser, "hilt_history", "FILE", "add the run to this SQLite file, and say what is new")
    add_setting(parser, "hilt_label", "TEXT", "the run's name in its report and history")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """A broken conftest.py ends the run before it is configured. The last report must not stand for it."""
    try:
        return (yield)
    except Exception as error:
        options = vars(early_config.known_args_namespace)
        if "PYTEST_XDIST_WORKER" not in os.environ:
            vars(early_config.option).update(options)
            with suppress(pytest.UsageError):
                if recorder := _start(early_config):
                    recorder.note(str(error))
        raise


# First, so that the last report is gone even if a wrong target or a missing tool stops the run.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.stash[IS_REPORTED] = config.workerinput.get("hilt_is_reported", False)
        config.stash[IS_RECORDED] = config.workerinput.get("hilt_is_recorded", False)
    elif recorder := _start(config):
        config.stash[IS_REPORTED], config.stash[IS_RECORDED] = bool(path_setting(config, "hilt_report")), True
        config.pluginmanager.register(recorder, "hilt-report")
        if history := path_setting(config, "hilt_history"):
            try:
                recorder.keep_history(history)
            except ConfigError as error:
                raise usage_error(error) from None


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["hilt_is_reported"] = node.config.stash.get(IS_REPORTED, False)
    node.workerinput["hilt_is_recorded"] = node.config.stash.get(IS_RECORDED, False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if item.config.stash.get(IS_RECORDED, False):
        from ..report.results import describe_error, describe_target

        spec = item.stash.get(TARGET, None) or planned_target(item)  # a skipped test's fixtures never run
        report.__dict__["hilt_column"] = spec.requested if spec else ""
        if spec and not planned_target(item):
            report.__dict__["hilt_target"] = describe_target(spec)
        if call.excinfo:
            report.__dict__["hilt_error"] = describe_error(call.excinfo)
        if profiles := take_profiles(item):
            report.__dict__["hilt_profiles"] = profiles
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_logreport(report: pytest.TestReport) -> Generator[None, None, None]:
    """pytest keeps every report until the run ends. By now the layers are on disk, or sent on."""
    yield
    report.__dict__.pop("hilt_profiles", None)


def _start(config: pytest.Config) -> Recorder | None:
    folder = path_setting(config, "hilt_report")
    if not (folder or path_setting(config, "hilt_history")) or any(
        config.getoption(name, False) for name in _RUNS_NO_TEST
    ):
        return None
    if config.getoption("hilt_report") == "":  # probably an unset shell variable
        raise usage_error("--hilt-report is empty; give it a folder")
    from ..report.recorder import Recorder

    try:
        label = config.getoption("hilt_label") or config.getini("hilt_label")
        return Recorder(folder, config.rootpath, label, lambda: targets_of(config))
    except OSError as error:
        raise usage_error(
            f"cannot write the report in {folder}: {error.strerror}. "
            "Give --hilt-report (hilt_report) a folder of its own that you can write in."
        ) from None
