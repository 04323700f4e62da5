"""Reads a validation's report back, to go on with it or to merge it."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from hilt.passes.base.errors import InputError
from hilt.passes.frontends.files import first_line

from ..stored_json import read_document
from . import report, suite
from .results import ZOO, Validation

_KEPT = ("target", "engine", "versions", "started", "seconds", "devices", "unfinished")
_TOOLS = ("hilt", "ethos-u-vela", "tosa-tools", "tosa")
_SETTINGS = ("system_config", "memory_mode", "sram_bytes", "compiler_flags")


def read_validation(place: Path) -> Validation:
    document = read_document(place, report.JSON_NAME, report.FORMAT, report.FORMAT_VERSION)
    try:
        selection = _selection_of_version_1(document) if document["version"] == 1 else document["selection"]
        fields = {**selection, **{key: document[key] for key in _KEPT}, "outcomes": document["tests"]}
        return TypeAdapter(Validation).validate_python(fields)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"the report in {place} is damaged ({first_line(error)}); copy it again") from None


def difference(first: Validation, second: Validation) -> str | None:
    """Why their results do not belong in one report, if they do not."""
    pairs = {
        "engine": (first.engine, second.engine),
        **{tool: (first.versions.get(tool), second.versions.get(tool)) for tool in _TOOLS},
        **{
            key: (_values(first, key), _values(second, key))
            for key in _SETTINGS
            if first.devices and second.devices
        },
    }
    return next((f"{name} {a} against {b}" for name, (a, b) in pairs.items() if a != b), None)


def _values(validation: Validation, key: str) -> str:
    return ", ".join(sorted({device.get(key, "default") for device in validation.devices}))


def _selection_of_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """It knew only the full level, and its `complete` meant that all it had chosen had run."""
    operators = list(document["operators"])
    return {
        "level": "full",
        "operators": operators,
        "offered": [ZOO] if str(document["scope"]).startswith("Only the zoo") else [ZOO, *suite.operators()],
        "applies": document["scope"],
        "done": dict.fromkeys(operators if document["complete"] else (), "full"),
    }
