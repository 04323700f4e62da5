"""A model and the data to try it on, from files or from a seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hilt.passes.errors import InputError
from hilt.passes.frontends.inputs import DeferredOutputs, random_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source
from hilt.passes.program import Array, Port

from .arrays import Files, Slot, is_raw, read_arrays

_RANDOM_SAMPLES = 8


@dataclass(frozen=True)
class CaseData:
    source: Source
    inputs: list[Array]
    calibration: list[tuple[Array, ...]] | Iterator[tuple[Array, ...]] | None
    """Samples from files are read as they are used, and so only once."""

    description: str

    @property
    def is_lowered(self) -> bool:
        return isinstance(self.source, GraphSource)


def open_case(model: Path, files: Files, seed: int, calibration_files: Sequence[Files] = ()) -> CaseData:
    source, rng = load(model), np.random.default_rng(seed)
    if files:
        inputs, origin = _read_inputs(source, files)
    else:
        inputs, origin = random_inputs(source, rng), f"random inputs from seed {seed}"
    description = f"{model}: {origin}"
    if calibration_files:
        return CaseData(source, inputs, _read_samples(source, inputs, calibration_files), description)
    if files or not isinstance(source, GraphSource):
        return CaseData(source, inputs, None, description)
    # The checked sample is among them so that nothing clips; the others keep small tensors' ranges honest.
    samples = [tuple(inputs), *(tuple(random_inputs(source, rng)) for _ in range(_RANDOM_SAMPLES - 1))]
    return CaseData(source, inputs, samples, f"{description}, calibrated on {_RANDOM_SAMPLES} such samples")


def expected_outputs(files: Files) -> DeferredOutputs:
    """For `check`, which learns the outputs' names, shapes and stored types as it lowers the model."""

    def read(ports: Sequence[Port]) -> list[Array]:
        slots = [Slot(port.name, port.dtype, port.shape, port.device_dtype) for port in ports]
        arrays = read_arrays(files, slots, "output")
        print(f"expected outputs {_origin(files, arrays)}")
        return [
            array if port.quantization or array.dtype != port.device_dtype else port.from_device(array)
            for port, array in zip(ports, arrays, strict=True)
        ]

    return DeferredOutputs(read)


def _read_inputs(source: Source, files: Files) -> tuple[list[Array], str]:
    if source.inputs is None:
        raise InputError(f"{source.name} does not say what inputs it takes; check it from Python")
    # The scales of a model that hilt lowers come from these very inputs, so it has no stored form yet.
    ports = source.program.inputs if isinstance(source, ProgramSource) else ()
    scaled = {port.position: port for port in ports if port.quantization and port.dtype.kind == "f"}
    slots = [
        Slot(spec.name, spec.dtype, spec.shape, scaled[position].device_dtype if position in scaled else None)
        for position, spec in enumerate(source.inputs)
    ]
    arrays = read_arrays(files, slots, "input")
    origin = f"inputs {_origin(files, arrays)}"
    for position, port in scaled.items():
        if arrays[position].dtype == port.device_dtype:
            arrays[position] = port.from_device(arrays[position])
    return arrays, origin


def _read_samples(
    source: Source, inputs: Sequence[Array], samples: Sequence[Files]
) -> Iterator[tuple[Array, ...]]:
    """Lazy, so that the limit on calibration data is met before all of it is in memory."""
    slots = [
        Slot(spec.name, spec.dtype, (None, *array.shape))
        for spec, array in zip(source.inputs or (), inputs, strict=True)
    ]
    for files in samples:
        try:
            yield tuple(read_arrays(files, slots, "input"))
        except InputError as error:
            nesting = "\n  the files of each sample go in a list of their own" if len(slots) > 1 else ""
            raise InputError(f"calibration: {error}{nesting}") from None


def _origin(files: Files, arrays: Sequence[Array]) -> str:
    """With the types where there is a raw file, since its size has chosen them."""
    paths = files.values() if isinstance(files, Mapping) else files
    forms = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
    return f"from {', '.join(map(str, paths))}" + (f", read as {forms}" if any(map(is_raw, paths)) else "")
