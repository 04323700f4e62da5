"""One run of a device, with every right answer that is known for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hilt.passes.base.capabilities import ROUNDING_NOISE, Precision
from hilt.passes.base.errors import Refusal
from hilt.passes.base.program import Array, Port, Program, Segment
from hilt.passes.lowering import Lowering
from hilt.targets.engine import Execution
from hilt.targets.formats.tosa.reference import TOOL

from . import differences

EXPECTED, NPU_MODEL = "the expected outputs", "hilt's Ethos-U model"


@dataclass(frozen=True)
class Answer:
    """One array per output port, and who computed them."""

    name: str
    outputs: Sequence[Array]
    caveat: str | None = None


@dataclass(frozen=True)
class Sizes:
    """What says how large an error in one output is. Each array has an entry for each of its values."""

    parts: Array | None = None
    """The number of the part that the graph has joined it from; negative for a softmax's."""

    calibrated_range: Array | None = None
    """The width of its part's range over the calibration samples."""

    rounding: Array | None = None
    device_rounding: Array | None = None
    """How far noise in the model's results moves it: that of the model's own types, and of the device's."""


@dataclass(frozen=True)
class Run:
    engine: str
    ports: Sequence[Port]
    outputs: Sequence[Array] = ()
    """In the ports' device types."""

    reference: Answer | None = None
    """In the same types. None where the engine is itself the reference, or the format has none."""

    source: Answer | None = None
    """In the source's types. None for a model that is deployed as it is."""

    expected: Answer | None = None
    """The user's: real numbers, or integers in the device's types."""

    original: Answer | None = None
    """In real values: from the user's `source` or, for a model with state, from one that has kept its own."""

    silicon: Answer | None = None
    """From hilt's model of the NPU on the same command stream, where the reference is missing or inexact."""

    float_graph: Answer | None = None
    """From the graph after the float passes, where the device's coarser numbers could hide a wrong pass."""

    quantized_graph: Answer | None = None
    """From the graph that the program was emitted from, if a layer differs. The caveat says which."""

    in_float64: Answer | None = None
    at_near_ties: Answer | None = None
    """Other right answers than the source's: its own in float64, and with the device's side of near ties."""

    allowed_steps: int = 0
    """The default distance of quantized outputs from the reference."""

    quantized: bool = False
    """Whether the target's profile is the integer one."""

    after_quantization: frozenset[int] = frozenset()
    """The positions of the outputs that the host has computed from quantized values."""

    precision: Precision = "fp32"
    source_precision: Precision = "fp32"
    """What the source computes in, where the program has float32."""

    original_precision: Precision | Literal["int"] = "fp32"
    """The coarsest numbers in the model or in its `source`."""

    is_segment: bool = False
    """Whether this is one part of a model that is split between the device and the host."""

    is_reference: bool = False
    """Whether the engine is the reference model."""

    unwritten: Mapping[int, int] = field(default_factory=dict)
    """By output index, how many values the device never wrote."""

    unchanged: frozenset[int] = frozenset()
    """Outputs that hold what lay there before the run. If wrong, they were not written."""

    sizes: Mapping[int, Sizes] = field(default_factory=dict)
    """By output index, for all outputs or for none."""

    segment: Segment | None = None
    """What ran. None for the whole of a model that hilt has split."""

    inputs: Sequence[Array] = ()
    earlier: Sequence[Sequence[Array]] = ()
    """In the device's types. For a segment with state, also those of the runs before, oldest first."""

    program: Program | None = None
    segments: Sequence["Run"] = ()
    tensors: Mapping[int, Array] = field(default_factory=dict)
    """Of a model in several segments: those, the device's runs of them, and what they passed on."""

    intermediates: Callable[[], Mapping[str, Array]] | None = None
    """Every tensor that the user's `source` computes in this run."""

    lowering: Lowering | None = None
    """With this run's inputs. None for a model that is deployed as it is, and in a replay."""

    device: str = ""
    metrics: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    """Comparisons that could not be made."""

    @property
    def compared_with(self) -> tuple[str, ...]:
        compared = (self.reference, self.silicon, self.in_float64, self.source, self.original, self.expected)
        of_parts = (name for each in self.segments if self.segment for name in each.compared_with)
        return tuple(dict.fromkeys([*of_parts, *(each.name for each in compared if each)]))

    @property
    def coarsest(self) -> Precision:
        """Of the device's floats and the source's."""
        return max(self.precision, self.source_precision, key=ROUNDING_NOISE.__getitem__)

    @property
    def own_outputs(self) -> int:
        """How many the model returns. Its next state follows them."""
        return len(self.ports) - (len(self.lowering.source.state) if self.lowering else 0)

    @property
    def deployed(self) -> Sequence[Array]:
        """The program's outputs on a sound device."""
        return self.reference.outputs if self.reference else self.outputs

    @property
    def never_written(self) -> dict[int, int]:
        """By output index, the count of such values."""
        counts = {index: count for index, count in self.unwritten.items() if count}
        for index in self.unchanged:
            if self.reference and (self.outputs[index] != self.reference.outputs[index]).any():
                counts.setdefault(index, self.outputs[index].size)
        return counts

    @property
    def host_nodes(self) -> tuple[Refusal, ...]:
        return self.program.host_nodes if self.program else ()

    @property
    def calibrated_on_inputs(self) -> bool:
        is_calibrated = any(
            each.lowering and each.lowering.graphs.is_calibrated for each in self.segments or [self]
        )
        return bool(self.lowering and is_calibrated and self.lowering.calibrates_on_inputs)

    def in_source_types(self, stored: Sequence[Array]) -> list[Array]:
        return [port.from_device(array) for port, array in zip(self.ports, stored, strict=True)]

    def for_user(self, stored: Sequence[Array]) -> list[Array]:
        arrays = self.in_source_types(stored)
        return self.lowering.source.presented(arrays) if self.lowering else arrays

    def completed(self, answer: Answer) -> Answer:
        """One that has nothing to say of the state, with the device's own."""
        state = (
            self.in_source_types(self.outputs)[len(answer.outputs) :]
            if len(answer.outputs) < len(self.ports)
            else []
        )
        return replace(answer, outputs=[*answer.outputs, *state])

    def sizes_of(self, index: int) -> Sizes:
        return self.sizes.get(index, Sizes())

    def with_sizes(self, **arrays: Sequence[Array | None]) -> "Run":
        """Each keyword is a field of `Sizes`, with an array for each output, or None if that cannot fit."""
        sizes = {}
        for index, port in enumerate(self.ports):
            own = {name: each[index] for name, each in arrays.items()}
            fitting = {name: a if a is None or a.shape == port.shape else None for name, a in own.items()}
            sizes[index] = replace(self.sizes_of(index), **fitting)
        return replace(self, sizes=sizes)

    def with_execution(self, new: "Execution | Run") -> "Run":
        """The same answers, for other outputs."""
        written = replace(self, outputs=new.outputs, unwritten=new.unwritten, unchanged=new.unchanged)
        return replace(written, device=new.device, metrics=new.metrics)

    def repeated_by(self, new: "Run") -> "Run":
        """The same, for a run that may be another engine's."""
        run = replace(self.with_execution(new), engine=new.engine, precision=new.precision)
        if new.segments:
            run = replace(run, program=new.program, segments=new.segments, tensors=new.tensors)
        if new.precision != self.precision:  # which its rounding was measured for
            run = run.with_sizes(device_rounding=[None] * len(run.ports))
        if self.is_reference and not new.is_reference:
            run = replace(run, reference=Answer(TOOL, self.outputs), is_reference=False)
        return run


def joined(program: Program, segments: Sequence[Run], tensors: Mapping[int, Array]) -> Run:
    """The run of a split model. The host's outputs get ports without quantization."""
    if program.file:
        return _of_file(program, program.file, segments, tensors)
    from_device = {
        run.segment.writes[port.position]: (port, stored, deployed)
        for run in segments
        if run.segment
        for port, stored, deployed in zip(run.ports, run.outputs, run.deployed, strict=True)
    }
    columns = []
    for position, (name, number) in enumerate(zip(program.output_names, program.output_tensors, strict=True)):
        array = tensors[number]
        of_host = Port(name, position, array.shape, array.dtype, array.dtype), array, array
        port, stored, deployed = from_device.get(number, of_host)
        columns.append((replace(port, name=name, position=position), stored, deployed))
    (ports, outputs, reference), last = zip(*columns, strict=True), segments[-1]
    return Run(
        last.engine,
        ports,
        outputs,
        last.reference and replace(last.reference, outputs=reference),
        allowed_steps=last.allowed_steps,
        quantized=last.quantized,
        after_quantization=program.after_quantization,
        precision=last.precision,
        is_reference=last.is_reference,
        program=program,
        segments=segments,
        device=last.device,
        metrics=combined_metrics([run.metrics for run in segments]),
    )


def _of_file(program: Program, file: Segment, segments: Sequence[Run], tensors: Mapping[int, Array]) -> Run:
    last, pairs = segments[-1], zip(file.outputs, program.output_tensors, strict=True)
    outputs = [np.reshape(tensors[number], port.shape) for port, number in pairs]
    # Where each part has had a reference, the host's kernels have made no other outputs of the same values.
    reference = last.reference if all(each.reference for each in segments) else None
    return Run(
        last.engine,
        file.outputs,
        outputs,
        reference and replace(reference, outputs=outputs),
        quantized=last.quantized,
        after_quantization=program.after_quantization if last.quantized else frozenset(),
        is_reference=last.is_reference,
        segment=file,
        inputs=[tensors[port.position] for port in file.inputs],
        program=program,
        segments=segments,
        tensors=tensors,
        device=last.device,
        metrics=combined_metrics([run.metrics for run in segments]) | dict(program.metrics),
    )


def combined_metrics(metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Segments run one after another, so they share their SRAM and all else adds up.

    A figure that one of them lacks, such as a count that overflowed, is left out.
    """
    return {
        name: (max if name == "sram_bytes" else sum)(each[name] for each in metrics)
        for name in dict.fromkeys(name for each in metrics for name in each)
        if all(name in each for each in metrics)
    }


def lowest_sqnr(ports: Sequence[Port], stored: Sequence[Array], truth: Sequence[Array]) -> float:
    return min(
        differences.sqnr_db(real_values(port, actual), real_values(port, expected))
        if actual.shape == expected.shape
        else -np.inf
        for port, actual, expected in zip(ports, stored, truth, strict=True)
    )


def real_values(port: Port, array: Array) -> Array:
    """The values that an array stands for, whether it is in the device's type or the source's."""
    if port.quantization:
        return port.quantization.dequantize(array) if array.dtype.kind in "iu" else array
    return array.astype(port.dtype, copy=False)


def as_stored(port: Port, expected: Array, is_lowered: bool = False) -> Array:
    """Integers in the device's type. So too real numbers that are just a quantized model's own steps."""
    if expected.dtype.kind != "f":
        return expected if port.dtype.kind == "f" else port.to_device(expected)
    if is_lowered or not (scaling := port.quantization) or np.isnan(expected).any():
        return expected
    stored = scaling.quantize(expected, port.device_dtype)
    is_on_grid = np.allclose(scaling.dequantize(stored), expected, rtol=0, atol=scaling.scale / 100)
    return stored if is_on_grid else expected
