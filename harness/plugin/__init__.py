"""The pytest plugin, one module for each of its jobs.

Every suite in the environment loads these, so they import nothing heavy and say nothing unless used.
"""

from importlib import import_module

import pytest

from hilt.passes.base.startup import collecting_afterwards

_MODULES = [
    "targets",
    "lab_news",
    "loans",
    "timeouts",
    "cache",
    "records",
    "fixture",
    "markers",
    "baselines",
    "junit",
    "summary",
    "bundles",
    "case_files",
    "report",
    "terminal",
]


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """For each name in `pytest_plugins`, pytest would read the entry points of every installed package."""
    with collecting_afterwards():
        for name in (f"{__name__}.{module}" for module in _MODULES):
            if not pluginmanager.has_plugin(name):
                pluginmanager.register(import_module(name), name)
