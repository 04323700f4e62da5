"""A user's model and inputs, made ready for one target."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
import onnx_ir as ir

from hilt.passes.analysis.kept_graphs import KeptGraphs
from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import ConfigError, InputError, LoweringError, Refusal, UnsupportedModel
from hilt.passes.base.program import Array, Port, Quantization, Segment
from hilt.passes.frontends.inputs import conform_calibration, conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source
from hilt.passes.graph.cache_key import describe

from .compare.run import Expected

Activations = Literal["int8", "int16"]
Observer = Callable[[str, ir.Model], None]

_LOWERING = Step(
    "lower",
    ("numpy", "ml-dtypes", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "tosa-tools", "flatbuffers"),
    (Segment, Port, Quantization, KeptGraphs),
)


@dataclass(frozen=True)
class Job:
    source: Source
    inputs: list[Array]
    """In the source's order and types."""

    segment: Segment
    request: "Request | None" = None
    """What the program was lowered from, unless the model is deployed as it is."""

    graphs: KeptGraphs = field(default_factory=KeptGraphs)

    @property
    def has_source_model(self) -> bool:
        return isinstance(self.source, GraphSource)

    def device_inputs(self) -> list[Array]:
        return [port.to_device(self.inputs[port.position]) for port in self.segment.inputs]

    def require_exact_integers(self) -> None:
        """Raise an InputError if a 64-bit result for these inputs needs more bits than the device has."""
        if self.graphs.wide_integers and self.request:
            from hilt.passes.analysis.wide_integers import require_int32_range

            require_int32_range(self.graphs.wide_integers, self.inputs, self.request.capabilities.target)

    def require_float32_range(self, stored: Sequence[Array]) -> None:
        """Raise an InputError if a float64 output is not finite only because the device has float32."""
        for index, (port, array) in enumerate(zip(self.segment.outputs, stored, strict=True)):
            is_narrowed = port.dtype == np.float64 and array.dtype == np.float32
            if is_narrowed and not np.isfinite(array).all() and (source := self.run_source()):
                right = source.outputs[index]
                if right.shape == array.shape and (lost := np.isfinite(right) & ~np.isfinite(array)).any():
                    raise InputError(
                        f"output '{port.name}' is {array[lost][0]} where {source.name} gives "
                        f"{right[lost][0]:.3g}, since float64 is computed in float32; use smaller values"
                    )

    def run_source(self) -> Expected | None:
        """The untouched model's outputs, one per port. None for a model that is deployed as it is."""
        if not isinstance(self.source, GraphSource):
            return None
        outputs, ports = self.source.run(self.inputs), self.segment.outputs
        if len(outputs) != len(ports):
            raise LoweringError(
                f"{self.source.name} has {len(outputs)} outputs, but its program {len(ports)}"
            )
        return Expected(self.source.framework, [outputs[port.position] for port in ports])


@dataclass(frozen=True)
class Request:
    """A model that goes through the passes, with its data and how to lower it."""

    source: GraphSource
    inputs: list[Array]
    samples: list[list[Array]]
    has_calibration: bool
    """Whether `samples` are the user's, and not just the inputs."""

    capabilities: Capabilities
    activations: Activations

    @property
    def calibrates_on_inputs(self) -> bool:
        return self.capabilities.profile == "int" and any(
            all(map(np.array_equal, sample, self.inputs)) for sample in self.samples
        )

    def import_graph(self) -> ir.Model:
        return self.source.import_graph(self.inputs)

    def lowered(self, observe: Observer | None = None) -> Job:
        with _collecting_afterwards():
            graph = self.import_graph()
            try:
                return self.job(graph, observe)
            except (LoweringError, UnsupportedModel):
                self.require_valid_stages()
                raise

    def require_valid_stages(self) -> None:
        """Blame a pass that breaks the graph, or a later pass or the user's model would get the blame."""
        from hilt.passes.analysis.broken_stages import require_valid_stages

        require_valid_stages(self.import_graph(), self.inputs, self._lower)

    def job(self, graph: ir.Model, observe: Observer | None = None) -> Job:
        """With an observer the passes always run, and leave `graph` lowered."""
        if observe:
            segment, kept = self._lower(graph, observe)
        else:
            segment, kept = cached(_LOWERING, lambda: self._read_by_passes(graph), lambda: self._lower(graph))
        return Job(self.source, self.inputs, segment, self, kept)

    def _lower(self, graph: ir.Model, observe: Observer | None = None) -> tuple[Segment, KeptGraphs]:
        from hilt.passes.pipeline import lower  # which a cached or ready-made program need not load

        kept = KeptGraphs()
        arguments = graph, self.inputs, self.samples, self.capabilities, observe
        return lower(*arguments, activations=self.activations, keep=kept), kept

    def _read_by_passes(self, graph: ir.Model) -> object:
        """Of most inputs they read only the type and shape.

        A scalar or vector may give a shape or an axis (`fix_inputs`), and float64 has its range checked.
        """
        inputs = [x if x.ndim <= 1 or x.dtype == np.float64 else (x.dtype, x.shape) for x in self.inputs]
        samples = self.samples if self.capabilities.profile == "int" else None
        return describe(graph), inputs, samples, replace(self.capabilities, target=""), self.activations


def open_model(
    model: Any,
    inputs: Sequence[Any],
    calibration: Iterable[Any] | None,
    capabilities: Capabilities,
    activations: Activations,
    signature: str | None = None,
) -> Job | Request:
    """`model` is anything that `load` takes, or a source. One that is deployed as it is gives a Job."""
    if not isinstance(activations, str) or activations not in get_args(Activations):
        raise ConfigError(f'activations must be "int8" or "int16", not {activations!r}')
    source = model if isinstance(model, GraphSource | ProgramSource) else load(model, signature)
    if isinstance(source, ProgramSource):
        if activations != "int8" and capabilities.profile == "int":
            raise ConfigError(
                f"{source.name} is deployed as it is, so hilt cannot give it {activations} activations; "
                "leave out `activations`, or pass the float model"
            )
        _require_profile(source, capabilities)
        return Job(source, conform_inputs(source, inputs), source.segment)
    arrays = conform_inputs(source, inputs)
    # A float target calibrates nothing, so its inputs may hold NaN.
    needs_no_samples = calibration is None and capabilities.profile == "fp"
    samples = [arrays] if needs_no_samples else conform_calibration(source, calibration, arrays)
    return Request(source, arrays, samples, calibration is not None, capabilities, activations)


def prepare(
    model: Any,
    inputs: Sequence[Any],
    calibration: Iterable[Any] | None,
    capabilities: Capabilities,
    observe: Observer | None = None,
    *,
    activations: Activations = "int8",
) -> Job:
    opened = open_model(model, inputs, calibration, capabilities, activations)
    return opened if isinstance(opened, Job) else opened.lowered(observe)


@contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """Collections on the way would scan a growing graph in vain, and let it grow old and keep its weights."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _require_profile(source: ProgramSource, capabilities: Capabilities) -> None:
    segment = source.segment
    if capabilities.format == "onnx":
        is_tosa = segment.format == "tosa"
        kind, where = ("TOSA", "gpu:vulkan or tosa-fp") if is_tosa else ("quantized TFLite", "corstone-300")
        refusal = Refusal(
            kind, source.name, "this engine runs float graphs, and this file is deployed as it is"
        )
        raise UnsupportedModel(capabilities.target, [refusal], f"Pass the float model, or run it on {where}.")
    if segment.format != "tosa" or capabilities.profile != "int":
        return
    reason = "integer targets take no floats, and hilt does not quantize a .tosa; run it on tosa-fp"
    refusals = [
        Refusal(op=f"{port.device_dtype} {kind}", node=port.name, reason=reason)
        for kind, ports in (("input", segment.inputs), ("output", segment.outputs))
        for port in ports
        if port.device_dtype.kind == "f"
    ]
    if refusals:
        raise UnsupportedModel(capabilities.target, refusals)
