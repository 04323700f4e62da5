"""The format of a bundle's manifest.json. Keys that it does not know are ignored."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from hilt.passes.base.capabilities import Precision
from hilt.passes.base.errors import InputError
from hilt.targets.formats.stored import Count, DtypeName, PortRecord, Record, SegmentRecord, Shape

from .. import strict_json
from .archive import MANIFEST, Damaged

FORMAT = "hilt-replay"
VERSION = 1

Scope = Literal["whole", "smallest"]


class ArrayRecord(Record):
    file: str
    dtype: DtypeName
    shape: Shape


class AnswerRecord(Record):
    name: str
    caveat: str | None
    outputs: list[ArrayRecord]


class SizesRecord(Record):
    parts: ArrayRecord | None
    calibrated_range: ArrayRecord | None
    rounding: ArrayRecord | None
    device_rounding: ArrayRecord | None


class RunRecord(Record):
    program: SegmentRecord
    program_file: str
    inputs: list[ArrayRecord]
    earlier_runs: Count
    earlier: list[ArrayRecord]
    """One per input, with the runs along a first axis. Empty if there were none."""

    engine: str
    ports: list[PortRecord]
    actual: list[ArrayRecord]
    unwritten: list[Count]
    """One per output."""

    reference: AnswerRecord | None
    source: AnswerRecord | None
    given: AnswerRecord | None
    allowed_steps: Count
    quantized: bool
    after_quantization: list[Count]
    precision: Precision
    is_segment: bool

    sizes: list[SizesRecord] = Field(default_factory=list)
    """One per output, or none."""

    silicon: AnswerRecord | None = None
    float_graph: AnswerRecord | None = None
    quantized_graph: AnswerRecord | None = None
    in_float64: AnswerRecord | None = None
    at_near_ties: AnswerRecord | None = None
    original: AnswerRecord | None = None
    source_precision: Precision = "fp32"
    original_precision: Precision | Literal["int"] = "fp32"


class ToleranceRecord(Record):
    max_steps: int | None
    min_sqnr_db: float | Literal["inf", "-inf"] | None
    rtol: float | None
    atol: float | None


class VelaRecord(Record):
    system_config: str
    memory_mode: str
    sram_bytes: int | None = Field(default=None, gt=0, lt=2**63)
    compiler_flags: list[str] | None = None
    compiler_files: dict[str, str] | None = None


class TargetRecord(Record):
    name: str
    """PLATFORM[:ENGINE] of what ran, even if the user named a pool or a device."""

    device: str
    """Its name in the lab file, if it is from there."""

    ran_on: str
    """The device in its own words, such as a GPU's model and driver."""

    vela: VelaRecord | None
    """None where Vela did not compile the program, or its settings are not known."""


class Manifest(Record):
    format: str
    version: int
    test: str
    """The test's id or the command, if there was one."""

    created: str
    model: str
    message: str
    diagnosis: dict[str, Any]
    target: TargetRecord
    tolerance: ToleranceRecord
    seeds: dict[str, int]
    versions: dict[str, str]
    trials: dict[Scope, RunRecord]
    log_file: str
    files: dict[str, str]
    """The SHA-256 of every other member. A zip's own checksums are made anew when it is zipped again."""


def dump_manifest(manifest: Manifest) -> bytes:
    return strict_json.dumps(manifest.model_dump(), indent=1).encode()


def parse_manifest(path: Path, data: bytes) -> Manifest:
    try:
        values = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{MANIFEST} is not JSON ({error})") from None
    if not isinstance(values, dict) or values.get("format") != FORMAT:
        raise Damaged(f"its {MANIFEST} is not one of hilt's")
    version = values.get("version")
    if type(version) is not int or version < 1:
        raise Damaged(f"{MANIFEST} gives no valid version")
    if version > VERSION:
        raise InputError(
            f"{path} is a bundle of version {version}, and this hilt reads up to {VERSION}; "
            "upgrade it: pip install --upgrade pytest-hilt"
        )
    try:
        return Manifest.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part)[:40] for part in first["loc"])
        raise Damaged(f"{place} in {MANIFEST} is wrong ({first['msg']})") from None
