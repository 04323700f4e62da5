"""A replay bundle for each mismatch that fails a test. Its absolute path is `report.hilt_bundle`."""

from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from ..errors import failure_of
from ..text import counted, file_stem, printable
from .settings import add_setting, add_switch, path_setting, switch_setting

SEEDS = pytest.StashKey[dict[str, int]]()
"""On a test: the seeds that its data came from, by name, for its bundle.

A case file's item sets `item.stash[SEEDS] = {"case": seed}`. PyTorch's and pytest-randomly's are added here.
"""

_BUNDLES = pytest.StashKey[int]()
_STEMS = pytest.StashKey[Counter[str]]()
_NOTICE = pytest.StashKey[str]()
_FOLDER = pytest.StashKey[Path | None]()
_DEFAULT_FOLDER = "hilt-out"
_IN_REPORT = "replay"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_setting(
        parser, "hilt_out", "DIR", f"for replay bundles (default: {_DEFAULT_FOLDER} in the root folder)"
    )
    purpose = "put replay bundles, which hold weights and inputs, in the folder of --hilt-report"
    add_switch(parser, "hilt_report_bundles", purpose)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Bundles that an earlier run left in the report's folder would be published with this run's report."""
    config = session.config
    folder = config.stash[_FOLDER] = _folder(config)
    if not config.pluginmanager.has_plugin("hilt-report") or not (
        report := path_setting(config, "hilt_report")
    ):
        return
    if (folder and _is_within(folder, report)) or not any((report / _IN_REPORT).glob("*.zip")):
        return
    from ..replay.files import bundles_in, move_bundle

    old = [path for path, test in bundles_in(report / _IN_REPORT).items() if "::" in test]
    if not old:
        return
    what = f"{counted(len(old), 'bundle')} of earlier runs, with weights and inputs,"
    config.stash[_NOTICE] = f"hilt: could not move {what} out of {report / _IN_REPORT}"
    if folder:
        with suppress(OSError):
            for path in old:
                move_bundle(path, folder)
            config.stash[_NOTICE] = f"hilt: moved {what} from {report / _IN_REPORT} to {folder}"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    if _NOTICE in config.stash:
        terminalreporter.line(printable(config.stash[_NOTICE]), yellow=True)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Outermost, because only then is it known whether the failure was an expected one."""
    report = yield
    if not (report.failed and call.excinfo and (failure := failure_of(error := call.excinfo.value))):
        return report
    message = str(error)
    if path := _save(item, error):
        report.__dict__.update(
            hilt_bundle=str(path), hilt_lab=failure.target.device and str(failure.target.lab)
        )
    if isinstance(report.longrepr, str):
        report.longrepr += str(error).removeprefix(message)
    else:
        sections = getattr(report.longrepr, "sections", [])
        report.longrepr = pytest.TestReport.from_item_and_call(item, call).longrepr
        getattr(report.longrepr, "sections", [])[:] = sections
    error.args = (message,)  # a fixture of a wider scope raises the same error for its next test
    return report


def _save(item: pytest.Item, error: BaseException) -> Path | None:
    from ..replay.save import add_replay_line, save_for_replay

    config = item.config
    if (folder := config.stash[_FOLDER]) is None:
        cure = "name another folder with --hilt-out, or allow it with --hilt-report-bundles"
        add_replay_line(error, f"no bundle: {_DEFAULT_FOLDER} is in the report's folder; {cure}")
        return None
    count = item.stash[_BUNDLES] = item.stash.get(_BUNDLES, 0) + 1  # subtests and a teardown fail too
    seeds = dict(item.stash.get(SEEDS, {}))
    if isinstance(seed := config.getoption("randomly_seed", None), int):
        seeds["pytest-randomly"] = seed
    return save_for_replay(
        error,
        folder,
        test=item.nodeid if count == 1 else f"{item.nodeid} (failure {count})",
        name=item.name,
        cwd=config.invocation_params.dir,
        seeds=seeds,
        has_namesake=count > 1 or _has_namesake(item),
    )


def _folder(config: pytest.Config) -> Path | None:
    """CI publishes the report's folder, so a bundle goes there only on request."""
    report, named = path_setting(config, "hilt_report"), path_setting(config, "hilt_out")
    if switch_setting(config, "hilt_report_bundles") and report:
        return report / _IN_REPORT
    default = config.rootpath / _DEFAULT_FOLDER
    return named or (None if report and _is_within(default, report) else default)


def _is_within(folder: Path, other: Path) -> bool:
    return folder.resolve().is_relative_to(other.resolve())


def _has_namesake(item: pytest.Item) -> bool:
    """Each pytest-xdist worker collects every test, so all agree. Some file systems ignore letter case."""
    session = item.session
    if _STEMS not in session.stash:
        session.stash[_STEMS] = Counter(file_stem(each.name).lower() for each in session.items)
    return session.stash[_STEMS][file_stem(item.name).lower()] > 1
