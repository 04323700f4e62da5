"""`--hilt-report`: report.json and index.html."""

import pytest

from .settings import add_setting


def pytest_addoption(parser: pytest.Parser) -> None:
    add_setting(parser, "hilt_report", "DIR", "write report.json and index.html in this folder")
