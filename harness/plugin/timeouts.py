"""A test that pytest-timeout ends while the lab keeps it waiting has a DeviceError."""

from collections.abc import Generator

import pytest

from hilt.targets.errors import lab_fault_behind


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Before any other hook reads the exception."""
    if call.excinfo and (fault := lab_fault_behind(call.excinfo.value)):
        call.excinfo = pytest.ExceptionInfo.from_exception(fault.with_traceback(call.excinfo.tb))
    return (yield)
