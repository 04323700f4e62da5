"""The option that turns the cache off."""

from contextlib import ExitStack
from typing import Any

import pytest

from hilt.targets.cache.settings import is_off, turned_off

_KEY = "hilt_no_cache"
_HELP = "neither read nor write the cache of lowered programs, compiled streams and reference outputs"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("hilt").addoption("--hilt-no-cache", action="store_true", help=_HELP)
    parser.addini(_KEY, _HELP, type="bool")


def pytest_configure(config: pytest.Config) -> None:
    """Through the environment it also reaches `connect` in a test, and the processes that a test starts."""
    try:
        is_asked = config.getoption(_KEY) or config.getini(_KEY)
    except ValueError as error:
        raise pytest.UsageError(f"hilt: {_KEY} must be true or false ({error})") from None
    if is_asked or getattr(config, "workerinput", {}).get(_KEY):
        until_exit = ExitStack()
        until_exit.enter_context(turned_off())
        config.add_cleanup(until_exit.close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A pytest-xdist worker on another machine has neither this environment nor, perhaps, the ini file."""
    node.workerinput[_KEY] = is_off()
