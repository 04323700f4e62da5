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
from hilt.targets.formats.stored import PortRecord, SegmentRecord
from hilt.targets.registry import TargetSpec

from ..compare.run import Expected, Sizes
from ..text import encodable
from ..tolerance import Tolerance
from ..triage.failure import Failure, Trial
from ..versions import versions
from .archive import MANIFEST, digest, pack
from .arrays import to_npy
from .manifest import (
    FORMAT,
    VERSION,
    ArrayRecord,
    ExpectedRecord,
    Manifest,
    Scope,
    SizesRecord,
    ToleranceRecord,
    TrialRecord,
    dump_manifest,
)
from .target import describe_target

_EXTENSIONS = {"tosa": "tosa", "tflite": "tflite", "vela": "vela.tflite", "onnx": "onnx"}
_LOG = "device.log"


def write_bundle(
    path: Path,
    failure: Failure,
    message: str,
    spec: TargetSpec | None = None,
    test: str = "",
    seeds: Mapping[str, int] | None = None,
) -> None:
    """`spec` is the target that was opened, where the caller knows it. Makes the file's folder."""
    both: dict[Scope, Trial | None] = {"whole": failure.whole, "smallest": failure.smallest}
    trials = {scope: trial for scope, trial in both.items() if trial}
    if not trials:
        raise InputError(
            "the model is split between device and host, and no part fails on its own; run the check again"
        )
    members = _Members()
    records = {scope: members.add_trial(scope, trial) for scope, trial in trials.items()}
    members.files[_LOG] = encodable(failure.log).encode()
    manifest = Manifest(
        format=FORMAT,
        version=VERSION,
        test=test,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model=failure.model,
        message=message,
        diagnosis=asdict(failure.diagnosis),
        target=describe_target(next(iter(trials.values())).evidence.engine, failure.device, spec),
        tolerance=_tolerance(failure.tolerance),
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

    def add_trial(self, folder: str, trial: Trial) -> TrialRecord:
        evidence, program_file = trial.evidence, f"{folder}/program.{_EXTENSIONS[trial.segment.format]}"
        self.files[program_file] = trial.segment.data
        earlier = [np.stack(runs) for runs in zip(*trial.earlier, strict=True)]
        return TrialRecord(
            program=SegmentRecord.of(trial.segment),
            program_file=program_file,
            inputs=self._add_arrays(f"{folder}/input", trial.inputs),
            earlier_runs=len(trial.earlier),
            earlier=self._add_arrays(f"{folder}/earlier", earlier),
            engine=evidence.engine,
            ports=[PortRecord.of(port) for port in evidence.ports],
            actual=self._add_arrays(f"{folder}/actual", evidence.device),
            unwritten=[int(evidence.unwritten.get(index, 0)) for index in range(len(evidence.ports))],
            reference=self._add_expected(f"{folder}/reference", evidence.reference),
            source=self._add_expected(f"{folder}/source", evidence.source),
            given=self._add_expected(f"{folder}/given", evidence.given),
            allowed_steps=evidence.allowed_steps,
            quantized=evidence.quantized,
            after_quantization=sorted(evidence.after_quantization),
            precision=evidence.precision,
            is_segment=evidence.is_segment,
            sizes=[self._add_sizes(folder, i, evidence.sizes_of(i)) for i in range(len(evidence.sizes))],
            silicon=self._add_expected(f"{folder}/silicon", evidence.silicon),
            float_graph=self._add_expected(f"{folder}/float-graph", evidence.float_graph),
            quantized_graph=self._add_expected(f"{folder}/quantized-graph", evidence.quantized_graph),
            in_float64=self._add_expected(f"{folder}/float64", evidence.in_float64),
            at_near_ties=self._add_expected(f"{folder}/near-ties", evidence.at_near_ties),
        )

    def _add_sizes(self, folder: str, index: int, sizes: Sizes) -> SizesRecord:
        return SizesRecord(
            **{
                name: None if array is None else self._add_array(f"{folder}/{name}-{index}.npy", array)
                for name, array in vars(sizes).items()
            }
        )

    def _add_expected(self, stem: str, expected: Expected | None) -> ExpectedRecord | None:
        if expected is None:
            return None
        outputs = self._add_arrays(stem, expected.outputs)
        return ExpectedRecord(name=expected.name, caveat=expected.caveat, outputs=outputs)

    def _add_arrays(self, stem: str, arrays: Sequence[Array]) -> list[ArrayRecord]:
        return [self._add_array(f"{stem}-{index}.npy", array) for index, array in enumerate(arrays)]

    def _add_array(self, name: str, array: Array) -> ArrayRecord:
        self.files[name] = to_npy(array)
        return ArrayRecord(file=name, dtype=array.dtype.name, shape=list(array.shape))
