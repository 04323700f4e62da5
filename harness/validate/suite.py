"""Arm's conformance tests for TOSA's integer profile: made by tosa-tools, cached as a zip per operator."""

import io
import json
import os
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import numpy as np

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.cache.settings import cache_folder
from hilt.passes.base.errors import ConfigError, ToolError
from hilt.passes.base.program import Array
from hilt.targets.lab.process import Log, Process

TOSA_VERSION = "1.0.2"
PROFILE = "tosa-pro-int"

_CACHE_VERSION = 1
_INDEX = "index.json"
_TIMEOUT_S = 1800
_GENERATOR = "tosa_tools.conformance.tosa_verif_conformance_generator"
_BUILDER = "tosa_verif_build_tests"
"""The script that the generator looks for on PATH."""


@dataclass(frozen=True)
class ConformanceTest:
    operator: str
    name: str
    graph: bytes
    inputs: list[Array]


class OperatorTests:
    """The tests of one operator, each unpacked when its turn comes. Raises if the archive is damaged."""

    def __init__(self, operator: str, archive: bytes) -> None:
        self._operator = operator
        self._archive = zipfile.ZipFile(io.BytesIO(archive))
        index = json.loads(self._archive.read(_INDEX))
        if self._archive.testzip() or index["operator"] != operator:
            raise zipfile.BadZipFile
        if {_INDEX, *index["files"]} != set(self._archive.namelist()):
            raise zipfile.BadZipFile
        self._descriptions = {name: json.loads(self._read(name, "desc.json")) for name in index["tests"]}

    def names(self, profile: str) -> list[str]:
        return [name for name, each in self._descriptions.items() if profile in _profiles(each)]

    def size_of(self, name: str) -> int:
        """Its graph's and its inputs' bytes, which is about what a device is sent."""
        description = self._descriptions[name]
        files = [description["tosa_file"], *description["ifm_file"]]
        return sum(self._archive.getinfo(f"{name}/{file}").file_size for file in files)

    def __getitem__(self, name: str) -> ConformanceTest:
        description = self._descriptions[name]
        inputs = [
            np.load(io.BytesIO(self._read(name, file)), allow_pickle=False)
            for file in description["ifm_file"]
        ]
        graph = self._read(name, description["tosa_file"])
        return ConformanceTest(self._operator, name, graph, inputs)

    def _read(self, test: str, file: str) -> bytes:
        return self._archive.read(f"{test}/{file}")


@cache
def operators() -> tuple[str, ...]:
    """Those that have tests in this profile and version, by the generator's own configuration."""
    config = json.loads((resources.files("tosa_tools") / "conformance" / "cts-config_v1.0.json").read_bytes())
    config.pop("$comment", None)
    return tuple(
        sorted(
            name
            for name, entry in config.items()
            if _is_in_version(entry) and any(map(_is_selected, entry["generation"].values()))
        )
    )


def tests_of(operator: str) -> OperatorTests:
    """From the cache, unless they are missing or damaged there."""
    path = cache_path(operator)
    try:
        return OperatorTests(operator, path.read_bytes())
    except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        pass
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        archive = _generate(operator)
        # The tests follow from a seed and the file appears at once, so runs that race do no harm.
        write_atomically(path, archive)
    except OSError as error:
        raise ConfigError(
            f"cannot keep the conformance tests in {path.parent}: {error}. "
            "Set HILT_CACHE_DIR to a writable folder."
        ) from error
    return OperatorTests(operator, archive)


def cache_path(operator: str) -> Path:
    suite = f"v{_CACHE_VERSION}-tosa-tools-{metadata.version('tosa-tools')}-{PROFILE}-{TOSA_VERSION}"
    return cache_folder() / "conformance" / suite / f"{operator}.zip"


def _generate(operator: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="hilt-") as scratch:
        output = Path(scratch, "tests")
        command = [
            *(sys.executable, "-P", "-m", _GENERATOR, "--profile", PROFILE, "--test-type", "positive"),
            *("--tosa-version", TOSA_VERSION, "--output-type", "binary", "--operators", operator),
            *("--build-directory", str(Path(scratch, "build")), "--output-directory", str(output)),
        ]
        # A virtual environment need not be active.
        search_path = os.pathsep.join([*_script_folders(), os.environ.get("PATH", os.defpath)])
        process = Process(command, Log(), environment=os.environ | {"PATH": search_path})
        try:
            ending = process.ending(_TIMEOUT_S) or f"did not finish in {_TIMEOUT_S} s"
        finally:
            process.stop()
        folders = sorted(path.parent for path in output.rglob("desc.json"))
        if ending != "exited with status 0" or not folders:
            problem = f"tosa-tools made no usable tests of {operator}: its generator {ending}"
            raise ToolError("\n    ".join([problem, *process.last_lines()]))
        return _pack(operator, folders)


def _pack(operator: str, folders: list[Path]) -> bytes:
    files = {f"{folder.name}/{file.name}": file for folder in folders for file in sorted(folder.iterdir())}
    index = {"operator": operator, "tests": [folder.name for folder in folders], "files": list(files)}
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_INDEX, json.dumps(index))
        for name, file in files.items():
            archive.write(file, name)
    return stream.getvalue()


def _script_folders() -> Iterator[str]:
    for file in metadata.files("tosa-tools") or ():
        if file.name == _BUILDER:
            yield os.path.normpath(Path(file.locate()).parent)


def _profiles(description: dict[str, Any]) -> tuple[str, ...]:
    """Those that require the test. The floating-point profile has integers too."""
    return tuple(description["test_requirements"]["profiles_supported"])


def _is_selected(group: dict[str, Any]) -> bool:
    needed = group.get("supports_all", [])
    is_named = PROFILE in (*needed, *group.get("supports_any", []))
    return is_named and set(needed) <= {PROFILE} and _is_in_version(group)


def _is_in_version(entry: dict[str, Any]) -> bool:
    first, ours, last = (
        tuple(map(int, text.removeprefix("v").split(".")))
        for text in (entry.get("from_version", "0"), TOSA_VERSION, entry.get("to_version", TOSA_VERSION))
    )
    return first <= ours <= last
