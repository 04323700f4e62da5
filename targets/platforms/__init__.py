"""The installed platforms. hilt's own, in the folders here, register as any other package's do."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from hilt.passes.base.errors import ConfigError

from ..platform import Platform

GROUP = "hilt.platforms"

_OWN_PACKAGE = "pytest-hilt"
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]*")


def platforms() -> Mapping[str, Platform]:
    """By name, with hilt's own first."""
    return _load()[0]


def unusable_platforms() -> list[str]:
    """A line for each entry point that failed. Those must not stop the runs that do not need them."""
    return _load()[1]


@cache
def _load() -> tuple[dict[str, Platform], list[str]]:
    found: dict[str, Platform] = {}
    problems = []
    points = sorted(entry_points(group=GROUP), key=lambda point: _package(point) != _OWN_PACKAGE)
    if not points or _package(points[0]) != _OWN_PACKAGE:
        raise ConfigError(f"hilt's own platforms are not registered; install {_OWN_PACKAGE} again with pip")
    for point in points:
        try:
            found |= _named(point.load(), found)
        except Exception as error:  # another package's code may raise anything
            problems.append(
                f"the platform '{point.name}' of {_package(point)} cannot be used "
                f"({type(error).__name__}: {error}); correct or uninstall that package"
            )
    return found, problems


def _named(loaded: object, taken: Mapping[str, Platform]) -> dict[str, Platform]:
    listed: Sequence[Any] = loaded if isinstance(loaded, list | tuple) else [loaded]
    for each in listed:
        if not isinstance(each, Platform) or not each.engines:
            raise TypeError("it must be a hilt.targets.Platform with an engine, or a list of them")
        if not all(map(_NAME.fullmatch, [each.name, *each.engine_names])):
            raise ValueError("names may have only lower-case letters, digits, '_', '.' and '-'")
        if each.name in taken:
            raise ValueError(f"another platform is named '{each.name}'")
    return {each.name: each for each in listed}


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else "an unknown package"
