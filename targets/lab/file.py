"""The lab file: which devices there are, and how to reach them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hilt.passes.base.errors import ConfigError

from ..engine import DeviceSpec
from ..errors import UnusablePlatform
from ..platforms import platforms, why_unusable
from .entries import Entry
from .redaction import Redactor, with_parts, without_password
from .toml_file import explain, read_toml
from .variables import expanded, names_in, strings_in

VERSION = 1

# It is typed on command lines, in lists with commas, and must not look like PLATFORM:ENGINE.
_DEVICE_NAME = re.compile(r"\w[\w.-]*")
_PATH_KEYS = ("executable", "drive")
_VELA_KEYS = ("memory_mode", "system_config", "compiler_flags")
_CHOICE_KEYS = ("platform", "engine", "profile", "precision", "provider", *_VELA_KEYS)
"""Their values are hilt's or Vela's own names, and results must give them."""


@dataclass(frozen=True)
class Lab:
    path: Path
    devices: dict[str, Entry] = field(default_factory=dict)
    """By name, in the file's order."""

    unusable: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The devices whose package is broken, each with its platform and the reason."""

    @property
    def names(self) -> list[str]:
        return [*self.devices, *self.unusable]

    def why_unusable(self, name: str) -> str | None:
        """For such a device, and for its platform, where nothing else may stand in for it."""
        found = (
            why for device, (platform, why) in self.unusable.items() if name in (device.lower(), platform)
        )
        return next(found, None)


class _Problem(Exception):
    """A key, and what is wrong with it."""


def read_lab(file: str | os.PathLike[str]) -> Lab:
    path = Path(file).expanduser().absolute()
    with Redactor(hides_frames=True):
        return _read(path)


def entry_type(platform: str, engine: str) -> type[Entry]:
    return DeviceSpec(platforms()[platform], engine).engine_type.entry_type()


def _read(path: Path) -> Lab:
    table, problems = read_toml(path, "lab file", VERSION, has_secrets=True), []
    devices: dict[str, Entry] = {}
    unusable = {}
    listed = table.pop("devices", {})
    problems += [f"{key}: unknown key; a device is a table such as [devices.mps3-a]" for key in table]
    if not isinstance(listed, dict):
        raise ConfigError(f"{path}: devices: must be tables such as [devices.mps3-a]")
    for name, keys in listed.items():
        try:
            _check_name(name, devices)
            devices[name] = _entry(keys, path.parent)
        except UnusablePlatform as error:
            platform = expanded(keys["platform"]).strip().lower()
            unusable[name] = getattr(platforms().get(platform), "canonical_name", platform), str(error)
        except _Problem as problem:
            problems += [f"devices.{name}{each}" for each in problem.args]
    if not listed and not problems:  # or a file that was cut short would put the model in a board's place
        problems.append("it lists no device; add a table such as [devices.mps3-a], or remove the file")
    if problems:
        raise ConfigError("\n".join(f"{path}: {problem}" for problem in problems))
    return Lab(path, devices, unusable)


def _check_name(name: str, earlier: dict[str, Entry]) -> None:
    if not _DEVICE_NAME.fullmatch(name):
        raise _Problem(": rename it with only letters, digits, '_', '.' and '-'")
    if name.lower() in platforms() or name.lower() in map(str.lower, earlier):
        raise _Problem(": a platform or another device has that name, letter case aside; rename it")


def _entry(written: object, folder: Path) -> Entry:
    if not isinstance(written, dict):
        raise _Problem(": must be a table with a platform and an engine")
    unset = [(key, name) for key in written for name in names_in(written[key]) if name not in os.environ]
    if unset:
        raise _Problem(
            *(
                f".{key}: the environment variable {name} is not set; set it, or write $${{{name}}} for the "
                f"text ${{{name}}}"
                for key, name in dict.fromkeys(unset)
            )
        )
    entry = _validated({key: expanded(value) for key, value in written.items()}, written, folder)
    keys, _ = entry.plain()
    return entry.of(keys, _variables(keys, written))


def _variables(keys: dict[str, Any], written: dict[str, Any]) -> dict[str, str]:
    """Each variable's value, and each string that has one in it, with how the file writes them."""
    values, strings = [], []
    choices = (*_CHOICE_KEYS, "device") if keys["engine"] == "cuda" else _CHOICE_KEYS
    for key in (key for key in written if key not in choices):
        values += [(os.environ[name], f"${{{name}}}") for name in names_in(written[key])]
        # A path may have been rewritten, and a short number is hidden only as a part of its string.
        for final, text in zip(strings_in(keys[key]), strings_in(written[key]), strict=True):
            if names_in(text) and not isinstance(keys[key], list):
                strings.append((final, without_password(text.strip())))
    return {final: text for final, text in strings if not final.isdecimal()} | with_parts(values)


def _validated(keys: dict[str, Any], written: dict[str, Any], folder: Path) -> Entry:
    """A problem quotes a value as it is written."""
    if why := why_unusable(str(keys.get("platform")).strip().lower()):
        raise UnusablePlatform(why)
    names = [name for name, each in platforms().items() if each.engine_names]
    platform = platforms()[_choice(keys, written, "platform", names)]
    engine = _choice(keys, written, "engine", platform.engine_names)
    kind = entry_type(platform.name, engine)
    keys = keys | {"platform": platform.name, "engine": engine}
    for key in () if "ssh" in keys else _PATH_KEYS:  # Another host's paths stay as written.
        # A bare program name is looked up on PATH. Any other path starts at the lab file's folder.
        if isinstance(text := keys.get(key), str) and ("/" in text or (key == "drive" and text.strip())):
            keys[key] = str(folder / Path(text.strip()).expanduser())
    try:
        entry = kind.model_validate(keys)
    except ValidationError as error:
        raise _Problem(*(_explain(each, kind, written) for each in error.errors())) from None
    try:
        entry = entry.with_files_read(platform, folder)
        problem = entry.problem(platform)
    except ConfigError as error:
        problem = str(error)
    if problem:
        key = problem.partition(":")[0]
        problem = problem.replace(f"'{getattr(entry, key)}'", f"'{written[key]}'", 1)
        values = [(os.environ[name], f"${{{name}}}") for name in names_in(written[key])]
        raise _Problem("." + Redactor(with_parts(values))(problem))
    return entry


def _choice(keys: dict[str, Any], written: dict[str, Any], key: str, choices: list[str]) -> str:
    value = keys.get(key)
    if isinstance(value, str) and value.strip().lower() in choices:
        return value.strip().lower()
    found = "missing" if value is None else f"{written[key]!r} is not known here"
    raise _Problem(f".{key}: {found}; choose one of {', '.join(choices)}")


def _explain(error: ErrorDetails, kind: type[Entry], written: dict[str, Any]) -> str:
    key = "".join(f".{part}" for part in error["loc"][:2])
    if error["type"] == "list_type" and key == ".compiler_flags":
        return f'{key}: must be a list such as ["--optimise=Size"]'
    if error["type"] == "list_type":
        return f'{key}: must be a list such as ["program", "argument"]; no shell reads it'
    value = written.get(str(error["loc"][0]))
    may_be_secret = isinstance(value, list | dict) or (
        isinstance(value, str) and error["type"] == "dict_type"
    )
    error["input"] = value
    keys = [name for name, each in kind.model_fields.items() if each.repr]
    return f"{key}: {explain(error, 'this engine', keys, quotes_value=not may_be_secret)}"
