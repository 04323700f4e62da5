"""Settings that are both an option and a key of the ini file. The option wins."""

import math
from pathlib import Path

import pytest


def add_setting(parser: pytest.Parser, key: str, metavar: str, purpose: str) -> None:
    """`key` is the ini key, such as "hilt_lab" for --hilt-lab."""
    group = parser.getgroup("hilt", "checking models on devices")
    group.addoption(_flag(key), metavar=metavar, help=purpose)
    parser.addini(key, purpose)


def path_setting(config: pytest.Config, key: str) -> Path | None:
    """A path on the command line starts at the current folder, and one in the ini file at that file's."""
    if (option := config.getoption(key)) is not None:
        return config.invocation_params.dir / Path(option).expanduser()
    if setting := config.getini(key):
        return (config.inipath.parent if config.inipath else config.rootpath) / Path(setting).expanduser()
    return None


def number_setting(config: pytest.Config, key: str, default: float) -> float:
    given = config.getoption(key) or config.getini(key) or default
    try:
        number = float(given)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise pytest.UsageError(f"hilt: {_flag(key)} ({key}) must be a number, 0 or more, not '{given}'")
    return number


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
