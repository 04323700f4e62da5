"""A failure becomes a bundle."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array
from hilt.targets.formats import format_of
from hilt.targets.formats.stored import PortRecord, SegmentRecord

from ..compare.run import Answer, Run, Sizes
from ..text import encodable
from ..tolerance import Tolerance
from ..triage.failure import Failure
from ..versions import versions
from .archive import MANIFEST, digest, pack
from .arrays import to_npy
from .manifest import (
    FORMAT,
    VERSION,
    AnswerRecord,
    ArrayRecord,
    Manifest,
    RunRecord,
    Scope,
    SizesRecord,
    ToleranceRecord,
    dump_manifest,
)
from .target import describe_target

_LOG = "device.log"


def write_bundle(
    path: Path,
    failure: Failure,
    message: str,
    test: str = "",
    seeds: Mapping[str, int] | None = None,
) -> None:
    """Makes the file's folder."""
    both: dict[Scope, Run | None] = {"whole": failure.whole, "smallest": failure.smallest}
    runs = {scope: run for scope, run in both.items() if run}
    if not runs and failure.comparison.holds:
        raise InputError("no sample fails on its own; evaluate again")
    if not runs and not (failure.comparison.run.segment or failure.comparison.run.segments):
        raise InputError("no device has a part in this mismatch; run the check again")
    if not runs:
        raise InputError(
            "the model is split between device and host, and no part fails on its own; run the check again"
        )
    members = _Members()
    records = {scope: members.add_run(scope, run) for scope, run in runs.items()}
    members.files[_LOG] = encodable(failure.log).encode()
    manifest = Manifest(
        format=FORMAT,
        version=VERSION,
        test=test,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model=failure.model,
        message=message,
        diagnosis=asdict(failure.diagnosis),
        target=describe_target(failure),
        tolerance=_tolerance(failure.comparison.tolerance),
        seeds={name: int(seed) for name, seed in (seeds or {}).items()} | _torch_seed(),
        versions=versions(),
        trials=records,
        log_file=_LOG,
        files={name: digest(data) for name, data in members.files.items()},
    )
    data = pack({MANIFEST: dump_manifest(manifest), **members.files})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)


def _torch_seed() -> dict[str, int]:
    torch = sys.modules.get("torch")
    return {"torch": int(torch.initial_seed())} if torch else {}


def _tolerance(tolerance: Tolerance) -> ToleranceRecord:
    """Users may give any kind of number, NumPy's too."""
    values: dict[str, object] = {}
    for name, value in vars(tolerance).items():
        number = value if value is None else int(value) if name == "max_steps" else float(value)
        values[name] = str(number) if number in (np.inf, -np.inf) else number
    return ToleranceRecord.model_validate(values)


class _Members:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add_run(self, folder: str, run: Run) -> RunRecord:
        assert run.segment is not None
        program_file = f"{folder}/program.{format_of(run.segment).suffix}"
        self.files[program_file] = run.segment.data
        earlier = [np.stack(runs) for runs in zip(*run.earlier, strict=True)]
        return RunRecord(
            program=SegmentRecord.of(run.segment),
            program_file=program_file,
            inputs=self._add_arrays(f"{folder}/input", run.inputs),
            earlier_runs=len(run.earlier),
            earlier=self._add_arrays(f"{folder}/earlier", earlier),
            engine=run.engine,
            ports=[PortRecord.of(port) for port in run.ports],
            actual=self._add_arrays(f"{folder}/actual", run.outputs),
            unwritten=[int(run.never_written.get(index, 0)) for index in range(len(run.ports))],
            reference=self._add_answer(f"{folder}/reference", run.reference),
            source=self._add_answer(f"{folder}/source", run.source),
            given=self._add_answer(f"{folder}/given", run.expected),
            allowed_steps=run.allowed_steps,
            quantized=run.quantized,
            after_quantization=sorted(run.after_quantization),
            precision=run.precision,
            is_segment=run.is_segment,
            sizes=[self._add_sizes(folder, i, run.sizes_of(i)) for i in range(len(run.sizes))],
            silicon=self._add_answer(f"{folder}/silicon", run.silicon),
            float_graph=self._add_answer(f"{folder}/float-graph", run.float_graph),
            quantized_graph=self._add_answer(f"{folder}/quantized-graph", run.quantized_graph),
            in_float64=self._add_answer(f"{folder}/float64", run.in_float64),
            at_near_ties=self._add_answer(f"{folder}/near-ties", run.at_near_ties),
            original=self._add_answer(f"{folder}/original", run.original),
            source_precision=run.source_precision,
            original_precision=run.original_precision,
        )

    def _add_sizes(self, folder: str, index: int, sizes: Sizes) -> SizesRecord:
        return SizesRecord(
            **{
                name: None if array is None else self._add_array(f"{folder}/{name}-{index}.npy", array)
                for name, array in vars(sizes).items()
            }
        )

    def _add_answer(self, stem: str, answer: Answer | None) -> AnswerRecord | None:
        if answer is None:
            return None
        outputs = self._add_arrays(stem, answer.outputs)
        return AnswerRecord(name=answer.name, caveat=answer.caveat, outputs=outputs)

    def _add_arrays(self, stem: str, arrays: Sequence[Array]) -> list[ArrayRecord]:
        return [self._add_array(f"{stem}-{index}.npy", array) for index, array in enumerate(arrays)]

    def _add_array(self, name: str, array: Array) -> ArrayRecord:
        self.files[name] = to_npy(array)
        return ArrayRecord(file=name, dtype=array.dtype.name, shape=list(array.shape))
