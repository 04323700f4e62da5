import os
import signal
from pathlib import Path

import pytest

from hilt.harness import records
from hilt.targets.platforms import platforms

NO_TEST_DATA = "HILT_TEST_DATA is not set"

# These tests patch passes and compilers, which no key of the cache knows of. Subprocesses inherit this.
os.environ["HILT_NO_CACHE"] = "1"

# Many tests break a device and expect the error. Those of outages set the key in their lab files.
os.environ["HILT_OUTAGE_TIMEOUT"] = "0"

# A shell starts background jobs with SIGINT ignored, which tests of Ctrl-C and their children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# They are loaded once, and pytester would forget their modules if one of its runs were the first to ask.
platforms()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_protocol(item):
    """Tests of hilt connect to hundreds of broken devices, which do not belong in this run's summary."""
    with pytest.MonkeyPatch.context() as patch:
        if "hilt" not in getattr(item, "fixturenames", ()):
            patch.setattr(records, "listeners", [])
        return (yield)


@pytest.fixture
def recorded(monkeypatch):
    """The record of each call that the test makes."""
    heard = []
    monkeypatch.setattr(records, "listeners", [records.Listener(lambda *call: heard.append(call[-1]), 60)])
    return heard


@pytest.fixture(scope="session")
def test_data():
    """The folder of other people's models and golden vectors, which the project does not ship."""
    folder = os.environ.get("HILT_TEST_DATA")
    if not folder:
        pytest.skip(NO_TEST_DATA)
    if not Path(folder).is_dir():
        pytest.fail(f"HILT_TEST_DATA is {folder}, which is not a folder. Correct or unset it.", pytrace=False)
    return Path(folder)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("may_skip"):
        fail_if_skipped_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    fail_if_skipped_in_ci(report)
    return report


def fail_if_skipped_in_ci(report):
    """CI installs every tool and extra, so a skip there is a test that has silently stopped running."""
    if os.environ.get("CI", "").lower() != "true" or not report.skipped or hasattr(report, "wasxfail"):
        return
    _, _, reason = report.longrepr
    if NO_TEST_DATA not in reason:
        report.outcome = "failed"
        report.longrepr = (
            f"{reason}\nWith CI=true a skip is a failure. Have ci/test install what is missing, "
            "or mark the test `may_skip` if nothing can."
        )
