"""A replay bundle for each mismatch that fails a test. Its absolute path is `report.hilt_bundle`."""

from collections import Counter
from collections.abc import Generator
from pathlib import Path

import pytest

from ..errors import failure_of
from ..lab_file import DEFAULT_NAME
from ..text import file_stem
from .fixture import TARGET
from .settings import add_setting, path_setting

SEEDS = pytest.StashKey[dict[str, int]]()
"""On a test: the seeds that its data came from, by name, for its bundle.

A case file's item sets `item.stash[SEEDS] = {"case": seed}`. PyTorch's and pytest-randomly's are added here.
"""

_BUNDLES = pytest.StashKey[int]()
_STEMS = pytest.StashKey[Counter[str]]()
_DEFAULT_FOLDER = "hilt-out"


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = f"for replay bundles, without --hilt-report (default: {_DEFAULT_FOLDER} in the root folder)"
    add_setting(parser, "hilt_out", "DIR", purpose)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Outermost, because only then is it known whether the failure was an expected one."""
    report = yield
    if not (report.failed and call.excinfo and failure_of(error := call.excinfo.value)):
        return report
    message = str(error)
    if path := _offer(item, error):
        report.__dict__["hilt_bundle"] = str(path)
    if isinstance(report.longrepr, str):
        report.longrepr += str(error).removeprefix(message)
    else:
        sections = getattr(report.longrepr, "sections", [])
        report.longrepr = pytest.TestReport.from_item_and_call(item, call).longrepr
        getattr(report.longrepr, "sections", [])[:] = sections
    error.args = (message,)  # a fixture of a wider scope raises the same error for its next test
    return report


def _offer(item: pytest.Item, error: BaseException) -> Path | None:
    from ..replay.offer import Occasion, offer_bundle

    config = item.config
    count = item.stash[_BUNDLES] = item.stash.get(_BUNDLES, 0) + 1  # subtests and a teardown fail too
    seeds = dict(item.stash.get(SEEDS, {}))
    if isinstance(seed := config.getoption("randomly_seed", None), int):
        seeds["pytest-randomly"] = seed
    occasion = Occasion(
        test=item.nodeid if count == 1 else f"{item.nodeid} (failure {count})",
        name=item.name,
        spec=item.stash.get(TARGET, None),
        cwd=config.invocation_params.dir,
        lab=path_setting(config, "hilt_lab") or config.rootpath / DEFAULT_NAME,
        seeds=seeds,
        has_namesake=count > 1 or _has_namesake(item),
    )
    return offer_bundle(error, _folder(config), occasion)


def _folder(config: pytest.Config) -> Path:
    if report := path_setting(config, "hilt_report"):
        return report / "replay"
    return path_setting(config, "hilt_out") or config.rootpath / _DEFAULT_FOLDER


def _has_namesake(item: pytest.Item) -> bool:
    """Each pytest-xdist worker collects every test, so all agree. Some file systems ignore letter case."""
    session = item.session
    if _STEMS not in session.stash:
        session.stash[_STEMS] = Counter(file_stem(each.name).lower() for each in session.items)
    return session.stash[_STEMS][file_stem(item.name).lower()] > 1
