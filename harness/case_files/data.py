"""A model and the data to try it on, from files or from a seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array, Port
from hilt.passes.frontends.inputs import MAX_DATA_BYTES, DeferredOutputs, random_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source

from ..options import Options
from ..text import first_few
from .arrays import Files, Slot, is_archive, is_raw, read_arrays
from .raw_types import RawTypes

_RANDOM_SAMPLES = 8
_MAX_FILES_SHOWN = 4
_NESTING = "the files of each sample go in a list of their own, or after a --calibration of their own"

Sample = tuple[Array, ...]


@dataclass(frozen=True)
class _Stream:
    """Samples that are made as they are used, anew for each target.

    The limit on calibration data is then met before all of it is in memory.
    """

    start: Callable[[], Iterator[Sample]]

    def __iter__(self) -> Iterator[Sample]:
        return self.start()


@dataclass(frozen=True)
class CaseData:
    source: Source
    inputs: list[Array]
    options: Options
    description: str

    @property
    def is_lowered(self) -> bool:
        return isinstance(self.source, GraphSource)


def open_case(
    model: Path,
    files: Files,
    seed: int,
    calibration_files: Sequence[Files] = (),
    *,
    options: Options,
    input_type: RawTypes = (),
    calibration_type: RawTypes = (),
) -> CaseData:
    signature = options["signature"]
    source = load(model, signature, options["outputs"])
    if files:
        inputs, origin = _read_inputs(source, files, input_type)
    else:
        inputs, origin = random_inputs(source, np.random.default_rng(seed)), f"random inputs from seed {seed}"
    description = f"{model}{'' if signature is None else f', signature {signature!r}'}: {origin}"
    if not isinstance(source, GraphSource):
        unread = "; the model is deployed as it is, so the calibration files are not read"
        return CaseData(source, inputs, options, description + unread * bool(calibration_files))
    if calibration_files:
        samples = _Stream(lambda: _read_samples(source, inputs, calibration_files, calibration_type))
        names = first_few(
            [str(path) for each in calibration_files for path in _paths(each)], _MAX_FILES_SHOWN
        )
        return CaseData(
            source, inputs, {**options, "calibration": samples}, f"{description}, calibrated on {names}"
        )
    if files:
        return CaseData(source, inputs, options, description)
    # The checked sample is the first, so that nothing clips; the others keep small tensors' ranges honest.
    count = min(_RANDOM_SAMPLES, MAX_DATA_BYTES // max(1, sum(array.nbytes for array in inputs)))
    samples = _Stream(lambda: _random_samples(source, seed, count))
    return CaseData(
        source,
        inputs,
        {**options, "calibration": samples},
        f"{description}, calibrated on them and {count - 1} more such samples",
    )


def expected_outputs(files: Files, types: RawTypes = ()) -> DeferredOutputs:
    """For `check`, which learns the outputs' names, shapes and stored types as it lowers the model."""

    def read(ports: Sequence[Port]) -> list[Array]:
        slots = [Slot(port.name, port.dtype, port.shape, port.device_dtype) for port in ports]
        arrays = read_arrays(files, slots, "output", types, "expected_type")
        print(f"expected outputs {_origin(files, arrays)}")
        return [
            array if port.quantization or array.dtype != port.device_dtype else port.from_device(array)
            for port, array in zip(ports, arrays, strict=True)
        ]

    return DeferredOutputs(read)


def _read_inputs(source: Source, files: Files, types: RawTypes) -> tuple[list[Array], str]:
    if source.inputs is None:
        raise InputError(f"{source.name} does not say what inputs it takes; check it from Python")
    # The scales of a model that hilt lowers come from these very inputs, so it has no stored form yet.
    ports = source.segment.inputs if isinstance(source, ProgramSource) else ()
    scaled = {port.position: port for port in ports if port.quantization and port.dtype.kind == "f"}
    slots = [
        Slot(spec.name, spec.dtype, spec.shape, scaled[position].device_dtype if position in scaled else None)
        for position, spec in enumerate(source.inputs)
    ]
    arrays = read_arrays(files, slots, "input", types)
    origin = f"inputs {_origin(files, arrays)}"
    for position, port in scaled.items():
        if arrays[position].dtype == port.device_dtype:
            arrays[position] = port.from_device(arrays[position])
    return arrays, origin


def _read_samples(
    source: Source, inputs: Sequence[Array], samples: Sequence[Files], types: RawTypes
) -> Iterator[Sample]:
    slots = [
        Slot(spec.name, spec.dtype, (None, *array.shape), is_stack=spec.shape == array.shape)
        for spec, array in zip(source.inputs or (), inputs, strict=True)
    ]
    for files in (each for group in samples for each in _samples_in(group, len(slots))):
        try:
            yield tuple(read_arrays(files, slots, "input", types, "calibration_type"))
        except InputError as error:
            nesting = "" if len(slots) in (1, len(files)) else f"\n  {_NESTING}"
            raise InputError(f"calibration: {error}{nesting}") from None


def _samples_in(files: Files, input_count: int) -> list[Files]:
    """Files that each stand for all the inputs, as a shell's pattern gives them, are each a sample."""
    if isinstance(files, Mapping) or not (input_count == 1 or all(map(is_archive, files))):
        return [files]
    return [[path] for path in files]


def _random_samples(source: Source, seed: int, count: int) -> Iterator[Sample]:
    rng = np.random.default_rng(seed)
    return (tuple(random_inputs(source, rng)) for _ in range(count))


def _paths(files: Files) -> list[Path]:
    return list(files.values() if isinstance(files, Mapping) else files)


def _origin(files: Files, arrays: Sequence[Array]) -> str:
    """With the types where there is a raw file, since its size has chosen them."""
    paths = _paths(files)
    forms = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
    return f"from {', '.join(map(str, paths))}" + (f", read as {forms}" if any(map(is_raw, paths)) else "")
