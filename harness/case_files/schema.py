"""The keys of a `*.hilt.toml` file. Collection loads this, so it imports neither NumPy nor a frontend."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    create_model,
)

from hilt.passes.base.errors import ConfigError
from hilt.targets.lab.entries import Text
from hilt.targets.lab.toml_file import with_paths_from

from ..evaluate.score import DEFAULT_MAX_DROP, DEFAULT_METRIC, METRICS, checked_drop
from ..options import KEYWORDS, checked, choices_of
from ..target_patterns import require_known
from ..triage.known_failure import stages_if_unknown
from .raw_types import RAW_TYPES


@dataclass(frozen=True)
class Surroundings:
    """What the names in a file refer to; pydantic's context."""

    folder: Path
    lab_devices: Callable[[], Collection[str]]


class Explained(ValueError):
    """Its text is the whole explanation."""


def _file(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a file's path in quotes")
    assert info.context is not None
    try:
        path: Path = info.context.folder / Path(value.strip()).expanduser()
        if path.is_file():
            return path
    except (OSError, RuntimeError) as error:  # the latter for the home of an unknown user
        raise Explained(f"cannot reach {value!r} ({error}); check the path and its permissions") from None
    if path.is_dir():
        raise Explained(f"{path} is a folder; name a file")
    raise Explained(f"{path} does not exist; {_cure_for_missing(path, value)}")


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


def _raw_type(value: object) -> str:
    if (name := _in_any_case(value)) not in RAW_TYPES:
        raise Explained(f"{value!r} is not a type of a raw file; choose one of {', '.join(RAW_TYPES)}")
    return str(name)


def _raw_types(value: object) -> list[str] | dict[str, str]:
    if value in ([], {}):
        raise ValueError("must name a type")
    if isinstance(value, dict):
        return {name: _raw_type(each) for name, each in value.items()}
    return [_raw_type(each) for each in _as_list(value)]


def _target(pattern: str, info: ValidationInfo) -> str:
    assert info.context is not None
    try:
        require_known(pattern, info.context.lab_devices)
    except ConfigError as error:
        raise Explained(str(error)) from None
    return pattern


def _stage(stage: str) -> str:
    if stages := stages_if_unknown(stage.lower()):
        raise Explained(f"{stage!r} is not known here; choose one of {', '.join(stages)}")
    return stage.lower()


def _metric(value: object) -> str:
    if (name := _in_any_case(value)) not in METRICS:
        raise Explained(f"{value!r} is not a metric of a case file; choose one of {', '.join(METRICS)}")
    return str(name)


def _max_drop(value: object) -> float | None:
    """TOML has no null."""
    try:
        return checked_drop(None if _in_any_case(value) == "none" else value, "the metric")
    except ConfigError as error:
        raise Explained(str(error).removeprefix("max_drop ").replace("None", '"none"')) from None


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _in_any_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


File = Annotated[Path, PlainValidator(_file)]
Files = Annotated[list[Path] | dict[str, Path], PlainValidator(_files)]
RawTypes = Annotated[list[str] | dict[str, str], PlainValidator(_raw_types)]
Targets = Annotated[
    list[Annotated[Text, AfterValidator(_target)]], BeforeValidator(_as_list), Field(min_length=1)
]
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

    stage: Annotated[Text, AfterValidator(_stage)]


def _option(name: str) -> Any:
    def validate(value: object, info: ValidationInfo) -> object:
        assert info.context is not None
        if KEYWORDS[name].is_model:
            return _file(value, info)
        if isinstance(value, dict):
            value = {key: _in_any_case(each) for key, each in value.items()}
        try:
            value = checked(name, _in_any_case(value) if choices_of(name) else value)
        except ConfigError as error:
            raise Explained(str(error).removeprefix(f"{name} ").replace(" or None", "")) from None
        return with_paths_from(info.context.folder, value) if KEYWORDS[name].holds_flags else value

    return Annotated[Any, PlainValidator(validate)], KEYWORDS[name].default


_Options: Any = create_model("_Options", __base__=Table, **{name: _option(name) for name in KEYWORDS})


class Case(_Options, Table):  # type: ignore[misc]
    """A table under [cases], or the keys at the top of the file, which each case starts from."""

    model: File | None = None
    manifest: File | None = None
    inputs: Files = []
    expected: Files = []
    calibration: Annotated[list[Files], BeforeValidator(_as_list), Field(min_length=1)] = []
    samples: Annotated[list[Files], BeforeValidator(_as_list), Field(min_length=1)] = []
    labels: Annotated[list[File], BeforeValidator(_as_list), Field(min_length=1)] = []
    metric: Annotated[str, PlainValidator(_metric)] = DEFAULT_METRIC
    max_drop: Annotated[float | None, PlainValidator(_max_drop)] = DEFAULT_MAX_DROP
    samples_type: RawTypes = []
    labels_type: RawTypes = []
    input_type: RawTypes = []
    expected_type: RawTypes = []
    calibration_type: RawTypes = []
    seed: Annotated[int, Field(ge=0)] = 0
    platforms: Targets = []
    tolerance: Limits = Limits()
    known_failures: Annotated[list[KnownFailure], BeforeValidator(_as_list)] = []


class CaseFile(Case):
    cases: Annotated[dict[str, Case], Field(min_length=1)] = {}
