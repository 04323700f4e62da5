"""--hilt-baseline: each test is compared where it runs, and only the controller touches the file."""

from dataclasses import astuple

import pytest

from hilt.passes.base.errors import ConfigError

from ..baseline import file
from ..baseline.figures import Thresholds
from .attempts import Attempts
from .baseline_judge import Judge
from .baseline_keeper import Keeper
from .settings import (
    add_number,
    add_setting,
    add_switch,
    number_setting,
    path_setting,
    switch_setting,
    usage_error,
)

_SWITCHES = {
    "hilt_update_baseline": "write the figures of the tests that pass to the baseline, and compare none",
    "hilt_prune_baseline": "remove the baseline's entries of tests that no longer exist",
}
_THRESHOLDS = {
    "hilt_max_sqnr_drop": ("DB", "how far SQNR may fall below the baseline"),
    "hilt_max_cycles_growth": ("PERCENT", "how far cycles may rise above the baseline"),
    "hilt_max_memory_growth": ("PERCENT", "how far SRAM and flash may rise above the baseline"),
    "hilt_max_score_drop": ("SHARE", "how far an evaluation's figures may fall below the baseline"),
}
"""In the order of the fields of `Thresholds`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    add_setting(
        parser, "hilt_baseline", "FILE", "the scores, SQNR, cycles, SRAM and flash to hold each test to"
    )
    for key, purpose in _SWITCHES.items():
        add_switch(parser, key, purpose)
    for (key, (unit, purpose)), default in zip(_THRESHOLDS.items(), astuple(Thresholds()), strict=True):
        add_number(parser, key, unit, purpose, default)


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        if parcel := config.workerinput.get("hilt_baseline"):
            config.pluginmanager.register(Judge(**parcel), "hilt-baseline-judge")
        return
    path = path_setting(config, "hilt_baseline")
    updating, pruning = (switch_setting(config, key) for key in _SWITCHES)
    if path is None and (updating or pruning):
        raise usage_error("there is no baseline to change; name it with --hilt-baseline=FILE")
    if path is None or config.getoption("help", False):
        return
    limits = [number_setting(config, key) for key in _THRESHOLDS]
    try:
        baseline = file.read(path, may_be_missing=updating)
        if updating or pruning:
            file.require_writable(path)
    except ConfigError as error:
        raise usage_error(error) from None
    judge = Judge(str(path), baseline, limits, updating)
    config.pluginmanager.register(judge, "hilt-baseline-judge")
    keeper = Keeper(judge, pruning)
    config.pluginmanager.register(keeper, "hilt-baseline-keeper")
    config.pluginmanager.register(Attempts(keeper.add), "hilt-baseline-attempts")
