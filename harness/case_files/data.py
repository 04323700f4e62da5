"""A model and the data to try it on, from files or from a seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array, Port
from hilt.passes.frontends.inputs import MAX_DATA_BYTES, DeferredOutputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import Shapes, random_inputs
from hilt.passes.frontends.samples import SampleForm
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source

from ..evaluate.samples import DeferredData
from ..options import Options
from ..text import counted, first_few
from .arrays import Files, Slot, is_raw, read_arrays
from .raw_types import RawTypes
from .sample_files import LabelledFiles, Sample, SampleFiles, find_labels

_RANDOM_SAMPLES = 8
_MAX_FILES_SHOWN = 4


@dataclass(frozen=True)
class _Stream:
    """Samples that are read or made as they are used, anew for each pass over them."""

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
    source = load(model, options["signature"], options["outputs"])
    if files:
        inputs, origin = _read_inputs(source, files, input_type)
    elif isinstance(source, ProgramSource) and source.cases:
        inputs, origin = [], f"the {counted(len(source.cases), 'case')} that it brings"
    else:
        inputs, origin = random_inputs(source, np.random.default_rng(seed)), f"random inputs from seed {seed}"
        sizes = (
            zip(spec.shape or (), x.shape, strict=True)
            for spec, x in zip(source.inputs or (), inputs, strict=True)
        )
        if any(wanted is None and size > 1 for pairs in sizes for wanted, size in pairs):
            origin += f", of the sizes {', '.join(str(list(x.shape)) for x in inputs)}"
    case = CaseData(source, inputs, options, f"{_title(model, options)}: {origin}")
    if files or calibration_files or not case.is_lowered:
        return _calibrated(case, calibration_files, calibration_type)
    # The checked sample is the first, so that nothing clips; the others keep small tensors' ranges honest.
    count = min(_RANDOM_SAMPLES, MAX_DATA_BYTES // max(1, sum(array.nbytes for array in inputs)))
    samples = _Stream(lambda: _random_samples(source, [x.shape for x in inputs], seed, count))
    return CaseData(
        source,
        inputs,
        {**options, "calibration": samples},
        f"{case.description}, calibrated on them and {count - 1} more such samples",
    )


def open_evaluation(
    model: Path,
    samples: Sequence[Files],
    labels: Sequence[Path],
    calibration_files: Sequence[Files] = (),
    *,
    options: Options,
    inputs: Files = (),
    input_type: RawTypes = (),
    samples_type: RawTypes = (),
    labels_type: RawTypes = (),
    calibration_type: RawTypes = (),
) -> tuple[CaseData, DeferredData]:
    """The model is deployed for `inputs`, or else for the first sample. Nothing random calibrates it."""
    if not samples:
        raise ConfigError("there is nothing to evaluate on; name the files with --samples")
    source = load(model, options["signature"], options["outputs"])
    slots = [replace(each, shape=_stacked(each.shape), is_stack=True) for each in _input_slots(source)]
    found = SampleFiles.find(samples, slots, samples_type, "samples", _scaled_ports(source))
    stored_labels = find_labels(labels, labels_type)
    origins = [f"samples from {_names(samples)}"]
    origins.append(f"labels from {_names([labels])}" if labels else "the source's own answers as labels")
    if inputs:
        example, origin = _read_inputs(source, inputs, input_type)
        origins.insert(0, origin)
    else:
        example = found.first(source.inputs or ())
    case = CaseData(source, example, options, f"{_title(model, options)}: {', '.join(origins)}")
    data = DeferredData(lambda form: LabelledFiles(found, stored_labels, form))
    return _calibrated(case, calibration_files, calibration_type), data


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


def _calibrated(case: CaseData, files: Sequence[Files], types: RawTypes) -> CaseData:
    if not files:
        return case
    if not case.is_lowered:
        unread = "; the model is deployed as it is, so the calibration files are not read"
        return replace(case, description=case.description + unread)
    slots = [
        Slot(spec.name, spec.dtype, (None, *array.shape), is_stack=spec.shape == array.shape)
        for spec, array in zip(case.source.inputs or (), case.inputs, strict=True)
    ]
    samples = _Stream(
        lambda: SampleFiles.find(files, slots, types, "calibration").read(SampleForm(case.inputs))
    )
    options: Options = {**case.options, "calibration": samples}
    return replace(case, options=options, description=f"{case.description}, calibrated on {_names(files)}")


def _read_inputs(source: Source, files: Files, types: RawTypes) -> tuple[list[Array], str]:
    arrays = read_arrays(files, _input_slots(source), "input", types)
    origin = f"inputs {_origin(files, arrays)}"
    for position, port in _scaled_ports(source).items():
        if arrays[position].dtype == port.device_dtype:
            arrays[position] = port.from_device(arrays[position])
    return arrays, origin


def _input_slots(source: Source) -> list[Slot]:
    if source.inputs is None:
        raise InputError(f"{source.name} does not say what inputs it takes; check it from Python")
    scaled = _scaled_ports(source)
    return [
        Slot(spec.name, spec.dtype, spec.shape, scaled[position].device_dtype if position in scaled else None)
        for position, spec in enumerate(source.inputs)
    ]


def _scaled_ports(source: Source) -> dict[int, Port]:
    """The scales of a model that hilt lowers come from its data, so it has no stored form yet."""
    ports = source.segment.inputs if isinstance(source, ProgramSource) else ()
    return {port.position: port for port in ports if port.quantization and port.dtype.kind == "f"}


def _stacked(shape: tuple[int | None, ...] | None) -> tuple[int | None, ...] | None:
    """That of a raw file with any number of samples, which need not fill a whole batch."""
    return None if shape is None else (None, *(shape[1:] if len(shape) > 1 else shape))


def _title(model: Path, options: Options) -> str:
    return f"{model}{'' if (signature := options['signature']) is None else f', signature {signature!r}'}"


def _names(items: Sequence[Files]) -> str:
    return first_few([str(path) for each in items for path in _paths(each)], _MAX_FILES_SHOWN)


def _random_samples(source: Source, shapes: Shapes, seed: int, count: int) -> Iterator[Sample]:
    rng = np.random.default_rng(seed)
    return (tuple(random_inputs(source, rng, shapes)) for _ in range(count))


def _paths(files: Files) -> list[Path]:
    return list(files.values() if isinstance(files, Mapping) else files)


def _origin(files: Files, arrays: Sequence[Array]) -> str:
    """With the types where there is a raw file, since its size has chosen them."""
    paths = _paths(files)
    forms = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
    return f"from {', '.join(map(str, paths))}" + (f", read as {forms}" if any(map(is_raw, paths)) else "")
