"""A source's way through the passes, for one target and one set of inputs."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from .analysis.kept_graphs import KeptGraphs
from .base.cache.environment import package_code
from .base.cache.results import Step, cached
from .base.capabilities import Capabilities
from .base.errors import ConfigError, InputError, LoweringError, UnsupportedModel
from .base.program import Array, CompilerOptions, Port, Quantization, Segment
from .base.samples import Samples
from .base.worker import while_waiting
from .frontends.files import first_line
from .frontends.samples import conform_calibration
from .frontends.source import GraphSource
from .graph.cache_key import describe
from .graph.helpers import folded_inputs
from .graph.host import deserialized
from .graph.sessions import open_early, run_lowered
from .graph.validity import check_dividends, may_overflow_division

if TYPE_CHECKING:
    from .cutting.graph import GraphCutter

_LIKELY_DEEP = 1 << 20
"""Bytes of a quantized graph. From about here on, rounding adds up, and a check looks at each layer."""

Observer = Callable[[str, ir.Model], None]

_LOWERING = Step(
    "lower",
    ("numpy", "ml-dtypes", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "tosa-tools", "flatbuffers"),
    (Segment, Port, Quantization, CompilerOptions, KeptGraphs),
)


@dataclass(frozen=True)
class Lowering:
    source: GraphSource
    inputs: Sequence[Array]
    """In the source's order and types."""

    samples: Samples
    has_calibration: bool
    """Whether `samples` are the user's, and not just the first inputs."""

    capabilities: Capabilities
    options: Mapping[str, Any]
    """The keywords of `deploy` that the passes may read. All are in the cache's key."""

    graphs: KeptGraphs = field(default_factory=KeptGraphs)
    """Empty until the passes have run."""

    _outputs: dict[bytes, Sequence[Array]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def of(
        cls,
        source: GraphSource,
        inputs: Sequence[Array],
        calibration: object,
        capabilities: Capabilities,
        options: Mapping[str, Any],
    ) -> "Lowering":
        # A float target calibrates nothing, so its inputs may hold NaN.
        needs_no_samples = calibration is None and capabilities.profile == "fp"
        samples = Samples() if needs_no_samples else conform_calibration(source, calibration, inputs)
        return cls(source, inputs, samples, calibration is not None, capabilities, options)

    @property
    def calibrates_on_inputs(self) -> bool:
        return self.capabilities.profile == "int" and self.samples.includes(self.inputs)

    def import_graph(self) -> ir.Model:
        return self.source.import_graph(self.inputs)

    def run(self, observe: Observer | None = None) -> tuple[Segment, "Lowering"]:
        """The segment, and this with its graphs. With an observer the passes run whatever the cache has."""
        with _collecting_afterwards():
            graph = self.import_graph()
            self._require_named_layers(graph)
            folded = folded_inputs(graph.graph)  # which the cache's key leaves out
            try:
                segment, kept = self.lower(graph, observe) if observe else self._cached(graph)
            except (LoweringError, UnsupportedModel):
                self.require_valid_stages()
                raise
        kept.folded_inputs = tuple(sorted({*folded, *kept.folded_inputs}))
        return segment, replace(self, graphs=kept)

    def lower(self, graph: ir.Model, observe: Observer | None = None) -> tuple[Segment, KeptGraphs]:
        """Leaves `graph` lowered."""
        from .pipeline import lower  # which a cached or ready-made program need not load

        kept = KeptGraphs()
        arguments = graph, self.inputs, self.samples, self.capabilities, observe
        return lower(*arguments, keep=kept, **self.options), kept

    def require_valid_stages(self) -> None:
        """Blame a pass that breaks the graph, or a later pass or the user's model would get the blame."""
        from .analysis.broken_stages import require_valid_stages

        require_valid_stages(self.import_graph(), self.inputs, self.lower)

    def misfit(self, inputs: Sequence[Array]) -> str | None:
        """Why what was lowered does not hold for these inputs, if it does not."""
        if len(inputs) != len(self.inputs):
            return f"it takes {len(self.inputs)} input(s), and got {len(inputs)}"
        specs = self.source.inputs
        for position, (new, old) in enumerate(zip(inputs, self.inputs, strict=True)):
            name = f"input '{specs[position].name}'" if specs else f"input {position}"
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                return f"{name} was {old.dtype}{list(old.shape)}, and is now {new.dtype}{list(new.shape)}"
            if position in self.graphs.folded_inputs and new.tobytes() != old.tobytes():
                return (
                    f"{name} decides a shape or the like, so its value {old.tolist()} is part of the "
                    f"program, and it is now {new.tolist()}"
                )
        return None

    def with_inputs(self, inputs: Sequence[Array]) -> "Lowering":
        """The same graphs, for another run."""
        if reason := self.misfit(inputs):
            raise InputError(
                f"{self.source.name} was deployed for other inputs: {reason}; deploy it again for these"
            )
        if any(map(may_overflow_division, inputs)):
            check_dividends(self.import_graph().graph, inputs)
        return replace(self, inputs=inputs)

    def require_calibration(self, action: str) -> None:
        """Ranges from one example serve a check of that example, and nothing more."""
        if self.graphs.is_calibrated and not self.has_calibration:
            raise ConfigError(
                f"cannot {action} {self.source.name}: it was quantized with no `calibration`, so its ranges "
                "fit only the example input; pass calibration=, a few dozen real samples (--calibration)"
            )

    def require_exact_integers(self) -> None:
        """Raise an InputError if a 64-bit result for these inputs needs more bits than the device has."""
        if self.graphs.wide_integers:
            from .analysis.wide_integers import require_int32_range

            require_int32_range(self.graphs.wide_integers, self.inputs, self.capabilities.target)

    def require_float32_range(self, ports: Sequence[Port], stored: Sequence[Array]) -> None:
        """Raise an InputError if a float64 output is not finite only because the device has float32."""
        for index, (port, array) in enumerate(zip(ports, stored, strict=True)):
            if port.dtype == np.float64 and array.dtype == np.float32 and not np.isfinite(array).all():
                right = self.run_source(ports)[index]
                if right.shape == array.shape and (lost := np.isfinite(right) & ~np.isfinite(array)).any():
                    raise InputError(
                        f"output '{port.name}' is {array[lost][0]} where {self.source.framework} gives "
                        f"{right[lost][0]:.3g}, since float64 is computed in float32; use smaller values"
                    )

    def run_graph(self, graph: bytes) -> Sequence[Array]:
        """The outputs of one of its graphs."""
        try:
            return self._outputs[graph] if graph in self._outputs else self._remember(graph)
        except Exception as error:  # ONNX Runtime's errors have no common base
            self.require_valid_stages()
            raise LoweringError(f"ONNX Runtime cannot run the lowered graph: {first_line(error)}") from error

    def opening_graphs_meanwhile(self) -> AbstractContextManager[None]:
        """Around the compiler's work."""
        graphs = filter(None, (self.graphs.quantized, self.graphs.in_float))
        return while_waiting(*(partial(open_early, graph) for graph in graphs))

    def preparing_check_meanwhile(self, *, is_reference: bool) -> AbstractContextManager[None]:
        """Around a run on a device or, which takes longer, on the TOSA reference model."""
        graphs = filter(None, (self.graphs.quantized, self.graphs.in_float))
        chores: list[Callable[[], object]] = [
            partial(self._remember, graph) for graph in graphs if graph not in self._outputs
        ]
        if is_reference and len(self.graphs.quantized or b"") >= _LIKELY_DEEP:
            chores.insert(0, lambda: self.cutter.tapped)
        return while_waiting(*chores)

    @cached_property
    def cutter(self) -> "GraphCutter":
        """Of the quantized graph."""
        from .cutting.graph import GraphCutter

        assert self.graphs.quantized is not None
        return GraphCutter(deserialized(self.graphs.quantized), self.inputs, self.capabilities)

    def run_source(self, ports: Sequence[Port]) -> list[Array]:
        """The untouched model's outputs, one for each port."""
        outputs = self.source.run(self.inputs)
        if len(outputs) != len(ports):
            raise LoweringError(
                f"{self.source.name} has {len(outputs)} outputs, but its program {len(ports)}"
            )
        return [outputs[port.position] for port in ports]

    def _require_named_layers(self, graph: ir.Model) -> None:
        if isinstance(activations := self.options.get("activations", "int8"), str):
            return
        from .quantization.precision import layer_names, require_matches, unmatched
        from .transforms.canonicalise import canonicalise

        if unmatched(activations, names := layer_names(graph)):
            canonicalise(inlined := graph.clone(), self.inputs)  # which names what functions hold
            require_matches(activations, names | layer_names(inlined), self.source.name)

    def _remember(self, graph: bytes) -> Sequence[Array]:
        outputs = self._outputs[graph] = run_lowered(graph, self.inputs)
        return outputs

    def _cached(self, graph: ir.Model) -> tuple[Segment, KeptGraphs]:
        return cached(_LOWERING, lambda: self._read_by_passes(graph), lambda: self.lower(graph))

    def _read_by_passes(self, graph: ir.Model) -> object:
        """Of most inputs they read only the type and shape.

        A scalar or vector may give a shape or an axis (`fix_inputs`), and float64 has its range checked.
        """
        inputs = [x if x.ndim <= 1 or x.dtype == np.float64 else (x.dtype, x.shape) for x in self.inputs]
        samples = self.samples.rows if self.capabilities.profile == "int" else None
        capabilities = replace(self.capabilities, target="", other_formats=frozenset())
        emitter = package_code(capabilities.ops.partition(":")[0])
        return describe(graph), inputs, samples, capabilities, emitter, sorted(self.options.items())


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
