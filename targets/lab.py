"""The lab file: which devices there are, and how to reach them."""

import os
import re
import tomllib
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hilt.passes.errors import ConfigError

from .ethosu.settings import settings_problem
from .lab_entries import BoardEntry, Entry, EthosUEntry, FvpEntry, ModelEntry, QemuEntry
from .platforms import PLATFORMS

VERSION = 1
MAX_BYTES = 1 << 20

ENTRIES: dict[str, type[Entry]] = {
    "board": BoardEntry,
    "fvp": FvpEntry,
    "qemu": QemuEntry,
    "model": ModelEntry,
}

# It is typed on command lines, in lists with commas, and must not look like PLATFORM:ENGINE.
_DEVICE_NAME = re.compile(r"\w[\w.-]*")
_PATH_KEYS = ("executable", "drive")


@dataclass(frozen=True)
class Lab:
    path: Path
    devices: dict[str, Entry] = field(default_factory=dict)
    """By name, in the file's order."""


class _Problem(Exception):
    """A key, and what is wrong with it."""


def read_lab(file: str | os.PathLike[str]) -> Lab:
    path = Path(file).expanduser().absolute()
    table, problems = _parse(path), []
    devices: dict[str, Entry] = {}
    if (version := table.pop("version", VERSION)) != VERSION or isinstance(version, bool):
        raise ConfigError(
            f"{path}: version: this hilt reads version {VERSION}, not {version!r}; fix it or upgrade hilt"
        )
    listed = table.pop("devices", {})
    problems += [f"{key}: unknown key; a device is a table such as [devices.mps3-a]" for key in table]
    if not isinstance(listed, dict):
        raise ConfigError(f"{path}: devices: must be tables such as [devices.mps3-a]")
    for name, keys in listed.items():
        try:
            _check_name(name, devices)
            devices[name] = _entry(keys, path.parent)
        except _Problem as problem:
            problems += [f"devices.{name}{each}" for each in problem.args]
    if not listed and not problems:  # or a file that was cut short would put the model in a board's place
        problems.append("it lists no device; add a table such as [devices.mps3-a], or remove the file")
    if problems:
        raise ConfigError("\n".join(f"{path}: {problem}" for problem in problems))
    return Lab(path, devices)


def _parse(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is no lab file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read the lab file {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}; text goes in straight quotes") from None


def _check_name(name: str, earlier: dict[str, Entry]) -> None:
    if not _DEVICE_NAME.fullmatch(name):
        raise _Problem(": rename it with only letters, digits, '_', '.' and '-'")
    if name.lower() in PLATFORMS or name.lower() in map(str.lower, earlier):
        raise _Problem(": a platform or another device has that name, letter case aside; rename it")


def _entry(keys: object, folder: Path) -> Entry:
    if not isinstance(keys, dict):
        raise _Problem(": must be a table with a platform and an engine")
    platform = PLATFORMS[_choice(keys, "platform", [name for name, each in PLATFORMS.items() if each.npu])]
    engine = _choice(keys, "engine", list(platform.engines))
    keys = keys | {"platform": platform.name, "engine": engine}
    for key in _PATH_KEYS:
        # A bare program name is looked up on PATH. Any other path starts at the lab file's folder.
        if isinstance(text := keys.get(key), str) and ("/" in text or (key == "drive" and text.strip())):
            keys[key] = str(folder / Path(text.strip()).expanduser())
    try:
        entry = ENTRIES[engine].model_validate(keys)
    except ValidationError as error:
        raise _Problem(*(_explain(each, ENTRIES[engine]) for each in error.errors())) from None
    npu = platform.npu
    if (
        isinstance(entry, EthosUEntry)
        and npu
        and (problem := settings_problem(npu, entry.system_config, entry.memory_mode))
    ):
        raise _Problem(f".{problem}")
    return entry


def _choice(keys: dict[str, Any], key: str, choices: list[str]) -> str:
    value = keys.get(key)
    if isinstance(value, str) and value.strip().lower() in choices:
        return value.strip().lower()
    found = "missing" if value is None else f"{value!r} is not known here"
    raise _Problem(f".{key}: {found}; choose one of {', '.join(choices)}")


def _explain(error: ErrorDetails, kind: type[Entry]) -> str:
    key = "".join(f".{part}" for part in error["loc"][:2])
    if error["type"] == "extra_forbidden":
        close = get_close_matches(key[1:].lower(), list(kind.model_fields), n=1)
        cure = f"did you mean '{close[0]}'?" if close else f"this engine has {', '.join(kind.model_fields)}"
        return f"{key}: unknown key; {cure}"
    if error["type"] == "missing":
        return f"{key}: missing; this engine needs it"
    if error["type"] in ("string_too_short", "too_short"):
        return f"{key}: empty; give it a value"
    if error["type"] == "list_type":
        return f'{key}: must be a list such as ["program", "argument"]; no shell reads it'
    return f"{key}: {error['msg'].removeprefix('Value error, ')}, not {error['input']!r}"
