"""A source's way through the passes, for one target and one set of inputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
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
from .base.startup import collecting_afterwards
from .base.worker import while_waiting
from .frontends.files import first_line
from .frontends.samples import conform_calibration
from .frontends.source import GraphSource, input_name
from .graph.cache_key import describe
from .graph.helpers import bodies_of, folded_inputs
from .graph.host import deserialized
from .graph.sessions import open_early, run_lowered
from .graph.validity import check_dividends, may_overflow_division
from .stages import Stage, StageLog

if TYPE_CHECKING:
    from .cutting.graph import GraphCutter
    from .pipeline import Hold

_LIKELY_DEEP = 1 << 20
"""Bytes of a quantized graph. From about here on, rounding adds up, and a check looks at each layer."""

_FIXED_BRANCHES = "fixed_branches"
"""An option of hilt's own: inputs that choose a branch are part of the program."""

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

    hold: "Hold | None" = None
    logged: Mapping[str, Stage] | None = None
    """The stages, where the user's passes must not run again just to show them."""

    on_import: Callable[[ir.Model], None] | None = None
    """Sees the graph before any pass does."""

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
        hold: "Hold | None" = None,
    ) -> "Lowering":
        """The source's state, if it has any, follows the user's `inputs`."""
        with collecting_afterwards():
            state = source.initial_state(inputs)
        # A float target calibrates nothing, so its inputs may hold NaN.
        needs_no_samples = calibration is None and capabilities.profile == "fp"
        samples = Samples() if needs_no_samples else conform_calibration(source, calibration, inputs, state)
        return cls(
            source, [*inputs, *state], samples, calibration is not None, capabilities, options, hold=hold
        )

    @property
    def calibrates_on_inputs(self) -> bool:
        return self.capabilities.profile == "int" and self.samples.includes(self.inputs)

    def import_graph(self) -> ir.Model:
        graph = self.source.import_graph(self.inputs)
        if self.options.get(_FIXED_BRANCHES):
            from .transforms.canonicalise.fix_inputs import fix_branches

            fix_branches(graph)
        return graph

    @property
    def stages(self) -> Mapping[str, Stage]:
        if self.logged is not None:
            return self.logged
        self.lower(graph := self.import_graph(), log := StageLog(graph))
        return log.stages

    def run(self, observe: Observer | None = None) -> tuple[Segment, "Lowering"]:
        """The segment, and this with its graphs. With an observer the passes run whatever the cache has."""
        with collecting_afterwards():
            graph = self.import_graph()
            if self.on_import:
                self.on_import(graph)
            self._require_named_layers(graph)
            folded = folded_inputs(graph.graph)  # which the cache's key leaves out
            has_bodies = any(map(bodies_of, graph.graph))
            log = StageLog(graph) if self.options.get("passes") and not observe else None
            try:
                segment, kept = self.lower(graph, observe or log) if observe or log else self._cached(graph)
            except (InputError, LoweringError, UnsupportedModel) as error:
                if has_bodies and not isinstance(error, LoweringError) and self._has_open_branches():
                    return replace(self, options={**self.options, _FIXED_BRANCHES: True}).run(observe)
                if not isinstance(error, InputError) and not getattr(error, "user_pass", None):
                    self._require_fitting_inputs(error)
                    self.require_valid_stages()
                raise
        kept.folded_inputs = tuple(sorted({*folded, *kept.folded_inputs}))
        return segment, replace(self, graphs=kept, logged=log.stages if log else None)

    def lower(self, graph: ir.Model, observe: Observer | None = None) -> tuple[Segment, KeptGraphs]:
        """Leaves `graph` lowered."""
        from .pipeline import lower  # which a cached or ready-made program need not load

        kept = KeptGraphs()
        arguments = graph, self.inputs, self.samples, self.capabilities, observe
        return lower(*arguments, keep=kept, hold=self.hold, **self.options), kept

    def require_valid_stages(self) -> None:
        """Blame a pass that breaks the graph, or a later pass or the user's model would get the blame."""
        from .analysis.broken_stages import require_valid_stages

        require_valid_stages(self.import_graph(), self.inputs, self.lower)

    def misfit(self, inputs: Sequence[Array]) -> str | None:
        """Why what was lowered does not hold for these inputs, if it does not."""
        if len(inputs) != len(self.inputs):
            return f"it takes {len(self.inputs)} input(s), and got {len(inputs)}"
        for position, (new, old) in enumerate(zip(inputs, self.inputs, strict=True)):
            name = f"input {input_name(self.source, position)}"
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

    def hold_rewrites(self) -> None:
        """Hold the user's passes to the graphs before them, for these inputs too."""
        if self.hold:
            for rewrite in self.graphs.rewrites:
                self.hold(rewrite, self.inputs)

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

    def _has_open_branches(self) -> bool:
        """Both branches are tried first, since the program then holds for either."""
        from .transforms.canonicalise.fix_inputs import has_branch_on_input

        return not self.options.get(_FIXED_BRANCHES) and has_branch_on_input(self.import_graph(), self.inputs)

    def _require_fitting_inputs(self, error: Exception) -> None:
        """Where the user has chosen sizes, the source says whether they are at fault."""
        is_open = any(spec.shape is None or None in spec.shape for spec in self.source.inputs or ())
        if is_open and getattr(error, "target", None) != "hilt":  # which may be over a limit of the host's
            with suppress(UnsupportedModel):
                self.source.run(self.inputs)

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
