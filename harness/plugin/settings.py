"""Settings that are both an option and a key of the ini file. The option wins."""

import math
from pathlib import Path

import pytest

from ..text import printable


def usage_error(message: object) -> pytest.UsageError:
    return pytest.UsageError(printable(f"hilt: {message}"))


def add_setting(parser: pytest.Parser, key: str, metavar: str, purpose: str) -> None:
    """`key` is the ini key, such as "hilt_lab" for --hilt-lab."""
    option_group(parser).addoption(_flag(key), metavar=metavar, help=purpose)
    parser.addini(key, purpose)


def add_number(parser: pytest.Parser, key: str, metavar: str, purpose: str, default: float) -> None:
    purpose = f"{purpose} (default: {default:g})"
    option_group(parser).addoption(_flag(key), metavar=metavar, help=purpose)
    parser.addini(key, purpose, type="float", default=default)


def add_switch(parser: pytest.Parser, key: str, purpose: str) -> None:
    option_group(parser).addoption(_flag(key), action="store_true", help=purpose)
    parser.addini(key, purpose, type="bool")


def option_group(parser: pytest.Parser) -> pytest.OptionGroup:
    return parser.getgroup("hilt", "checking models on devices")


def path_setting(config: pytest.Config, key: str) -> Path | None:
    """A path on the command line starts at the current folder, and one in the ini file at that file's."""
    if (option := config.getoption(key)) is not None:
        return config.invocation_params.dir / Path(option).expanduser()
    if setting := config.getini(key):
        return (config.inipath.parent if config.inipath else config.rootpath) / Path(setting).expanduser()
    return None


def number_setting(config: pytest.Config, key: str) -> float:
    wrong = f"{_flag(key)} ({key}) must be a number, 0 or more"
    try:
        number = float(config.getoption(key) or config.getini(key))
    except (TypeError, ValueError) as error:
        raise usage_error(f"{wrong} ({error})") from None
    if not 0 <= number < math.inf:
        raise usage_error(f"{wrong}, not {number:g}")
    return number


def switch_setting(config: pytest.Config, key: str) -> bool:
    try:
        return bool(config.getoption(key) or config.getini(key))
    except (TypeError, ValueError) as error:
        raise usage_error(f"{key} must be true or false ({error})") from None


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
