"""What the user's environment says about the cache. The plugin loads this file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import ConfigError

OFF_VARIABLE = "HILT_NO_CACHE"
LIMIT_VARIABLE = "HILT_RESULT_CACHE_MIB"

_DEFAULT_MIB = 2048


def cache_folder() -> Path:
    """Where hilt keeps all that it can make again: results, firmware and conformance tests."""
    from platformdirs import user_cache_path

    try:
        return Path(os.environ.get("HILT_CACHE_DIR") or user_cache_path("hilt")).expanduser().absolute()
    except RuntimeError:
        raise ConfigError(
            "there is no home folder for hilt's cache. Set HILT_CACHE_DIR to a writable folder."
        ) from None


def is_off() -> bool:
    return os.environ.get(OFF_VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off")


@contextmanager
def turned_off() -> Iterator[None]:
    """For this process and those that it starts."""
    before = os.environ.get(OFF_VARIABLE)
    os.environ[OFF_VARIABLE] = "1"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(OFF_VARIABLE, None)
        else:
            os.environ[OFF_VARIABLE] = before


def size_limit() -> int:
    """Of the results, in bytes."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_MIB)
    if not text.isdecimal():
        raise ConfigError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a whole number of MiB.")
    return int(text) << 20
