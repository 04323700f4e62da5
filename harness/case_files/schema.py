"""The keys of a `*.hilt.toml` file. Collection loads this, so it imports neither NumPy nor a frontend."""

import os
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from hilt.targets.lab_entries import Text

from ..diagnosis import Stage


class PathProblem(ValueError):
    """Its text is the whole explanation."""


def _file(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a file's path in quotes")
    assert info.context is not None
    path: Path = info.context["folder"] / os.path.expanduser(value.strip())
    if os.path.isfile(path):
        return path
    if os.path.isdir(path):
        raise PathProblem(f"{path} is a folder; name a file")
    raise PathProblem(f"{path} does not exist; {_cure_for_missing(path, value)}")


def _cure_for_missing(path: Path, written: str) -> str:
    if "\\" in written or not written.isprintable():  # "data\new.bin" holds a line break
        return "write / between folders"
    if "*" in written:
        return "name each file, as patterns are not expanded"
    with suppress(OSError):
        names = {each.name.lower(): each.name for each in path.parent.iterdir()}
        if close := get_close_matches(path.name.lower(), names, n=1, cutoff=0.8):
            return f"did you mean '{names[close[0]]}'?"
    return "paths start at this file's folder"


def _files(value: object, info: ValidationInfo) -> list[Path] | dict[str, Path]:
    if value in ([], {}):
        raise ValueError("must name a file")
    if isinstance(value, dict):
        return {name: _file(each, info) for name, each in value.items()}
    return [_file(each, info) for each in _as_list(value)]


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _in_any_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


File = Annotated[Path, PlainValidator(_file)]
Files = Annotated[list[Path] | dict[str, Path], PlainValidator(_files)]
Targets = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1)]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Limits(Table):
    max_steps: Annotated[int, Field(ge=0)] | None = None
    min_sqnr_db: Annotated[float, Field(ge=float("-inf"))] | None = None  # which only NaN fails
    rtol: Limit | None = None
    atol: Limit | None = None


class KnownFailure(Table):
    reason: Text
    targets: Targets = []
    """Default: all."""

    stage: Annotated[Stage, BeforeValidator(_in_any_case)] | None = None


class Case(Table):
    """A table under [cases], or the keys at the top of the file, which each case starts from."""

    model: File | None = None
    inputs: Files = []
    expected: Files = []
    calibration: Annotated[list[Files], BeforeValidator(_as_list), Field(min_length=1)] = []
    seed: Annotated[int, Field(ge=0)] = 0
    activations: Annotated[Literal["int8", "int16"], BeforeValidator(_in_any_case)] = "int8"
    fallback: Annotated[Literal["host"], BeforeValidator(_in_any_case)] | None = None
    platforms: Targets = []
    tolerance: Limits = Limits()
    known_failures: Annotated[list[KnownFailure], BeforeValidator(_as_list)] = []


class CaseFile(Case):
    cases: Annotated[dict[str, Case], Field(min_length=1)] = {}
