"""The lab file: which devices there are, and how to reach them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hilt.passes.errors import ConfigError

from .ethosu.settings import settings_problem
from .lab_entries import (
    BoardEntry,
    CudaEntry,
    Entry,
    EthosUEntry,
    FvpEntry,
    ModelEntry,
    OnnxRuntimeEntry,
    QemuEntry,
    VulkanEntry,
)
from .platforms import PLATFORMS
from .toml_file import explain, read_toml

VERSION = 1

ENTRIES: dict[str, type[Entry]] = {
    "board": BoardEntry,
    "fvp": FvpEntry,
    "qemu": QemuEntry,
    "model": ModelEntry,
    "vulkan": VulkanEntry,
    "cuda": CudaEntry,
    "onnxruntime": OnnxRuntimeEntry,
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
    table, problems = read_toml(path, "lab file", VERSION), []
    devices: dict[str, Entry] = {}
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


def _check_name(name: str, earlier: dict[str, Entry]) -> None:
    if not _DEVICE_NAME.fullmatch(name):
        raise _Problem(": rename it with only letters, digits, '_', '.' and '-'")
    if name.lower() in PLATFORMS or name.lower() in map(str.lower, earlier):
        raise _Problem(": a platform or another device has that name, letter case aside; rename it")


def _entry(keys: object, folder: Path) -> Entry:
    if not isinstance(keys, dict):
        raise _Problem(": must be a table with a platform and an engine")
    platform = PLATFORMS[
        _choice(keys, "platform", [name for name, each in PLATFORMS.items() if each.engines])
    ]
    engine = _choice(keys, "engine", list(platform.engines))
    keys = keys | {"platform": platform.name, "engine": engine}
    for key in () if "ssh" in keys else _PATH_KEYS:  # Another host's paths stay as written.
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
    if error["type"] == "list_type":
        return f'{key}: must be a list such as ["program", "argument"]; no shell reads it'
    return f"{key}: {explain(error, 'this engine', kind.model_fields)}"
