"""The installed platforms. hilt's own, in the folders here, register as any other package's do."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Any

from hilt.passes.base.errors import ConfigError

from ..platform import Platform

GROUP = "hilt.platforms"

_OWN_PACKAGE = "pytest-hilt"
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]*")


def platforms() -> Mapping[str, Platform]:
    """By name, with hilt's own first."""
    return _load()[0]


def unusable_platforms() -> Mapping[str, str]:
    """By the name of each entry point that failed, why. Those must not stop runs that do not need them."""
    return _load()[1]


def why_unusable(name: str) -> str | None:
    """For a platform that a broken package was to add. Its entry point has its name, or its family's."""
    reasons = (why for point, why in unusable_platforms().items() if f"{name}-".startswith(f"{point}-"))
    return None if name in platforms() else next(reasons, None)


@cache
def _load() -> tuple[dict[str, Platform], dict[str, str]]:
    found: dict[str, Platform] = {}
    packages: dict[str, str] = {}
    problems: dict[str, str] = {}
    points = sorted(entry_points(group=GROUP), key=lambda point: _package(point) != _OWN_PACKAGE)
    if not points or _package(points[0]) != _OWN_PACKAGE:
        raise ConfigError(f"hilt's own platforms are not registered; install {_OWN_PACKAGE} again with pip")
    for point in points:
        package = _package(point)
        try:
            listed = _validated(point.load(), packages)
        except (Exception, SystemExit) as error:  # another package's code may raise anything
            problems[point.name.lower()] = (
                f"the platform '{point.name}' of {package} cannot be used "
                f"({type(error).__name__}: {error}); correct or uninstall that package"
            )
            continue
        for each in listed:
            if (name := each.name) in packages:  # the order of packages is chance, so neither gets the name
                found.pop(name, None)
                problems[name] = (
                    f"{packages[name]} and {package} both add a platform named '{name}'; uninstall one"
                )
            else:
                found[name], packages[name] = each, package
    return found, problems


def _validated(loaded: object, packages: Mapping[str, str]) -> Sequence[Platform]:
    """`packages` has the owner of each name that is taken."""
    listed: Sequence[Any] = loaded if isinstance(loaded, list | tuple) else [loaded]
    for each in listed:
        if not isinstance(each, Platform) or not each.engines:
            raise TypeError("it must be a hilt.targets.Platform with an engine, or a list of them")
        if not all(map(_NAME.fullmatch, [each.name, *each.engine_names])):
            raise ValueError("names may have only lower-case letters, digits, '_', '.' and '-'")
        if not all(isinstance(where, str) for where in each.engines.values()):
            raise TypeError('each engine must be named as "module:Class"')
        if unknown := [name for name in each.defaults if name not in each.engines]:
            raise ValueError(f"it has no engine '{unknown[0]}' to be its default")
        if packages.get(each.name) == _OWN_PACKAGE:
            raise ValueError(f"hilt has a platform named '{each.name}'")
    return listed


def _package(point: EntryPoint) -> str:
    return _name_of(point.dist) if point.dist else "an unknown package"


@cache
def _name_of(package: Distribution) -> str:
    return package.name  # which parses its whole README
