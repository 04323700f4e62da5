"""The option that turns the cache off."""

from contextlib import ExitStack
from typing import Any

import pytest

from hilt.passes.base.cache.settings import is_off, turned_off

from .settings import add_switch, switch_setting

_KEY = "hilt_no_cache"
_HELP = "neither read nor write the cache of lowered programs, compiled streams and reference outputs"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_switch(parser, _KEY, _HELP)


def pytest_configure(config: pytest.Config) -> None:
    """Through the environment it also reaches `connect` in a test, and the processes that a test starts."""
    if switch_setting(config, _KEY) or getattr(config, "workerinput", {}).get(_KEY):
        until_exit = ExitStack()
        until_exit.enter_context(turned_off())
        config.add_cleanup(until_exit.close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """A pytest-xdist worker on another machine has neither this environment nor, perhaps, the ini file."""
    node.workerinput[_KEY] = is_off()
