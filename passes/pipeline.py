"""The passes in their order, from an imported graph to a segment in TOSA or, for a float engine, ONNX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from .analysis.kept_graphs import KeptGraphs
from .analysis.output_parts import parts_graph
from .analysis.wide_integers import wide_integer_graph
from .base.capabilities import Capabilities
from .base.errors import HiltError, LoweringError, UnsupportedModel
from .base.program import Array, Segment, Signature
from .emit.onnx import emit_graph
from .emit.tosa.emit import emit
from .graph.helpers import folded_inputs, is_float, operands
from .graph.host import serialized
from .quantization import is_calibrated, quantize
from .quantization.equalise import equalise
from .quantization.masks import has_clamped_masks, saturate_masks
from .quantization.model_scales import fold_quantized_constants
from .transforms.canonicalise import canonicalise
from .transforms.check_support import check_support
from .transforms.convert_layout import convert_layout
from .transforms.decompose import decompose
from .transforms.decompose.paddle import hold_bfloat16_in_float32
from .transforms.expand_qlinear import expand_qlinear
from .transforms.fold_affine import fold_affine
from .transforms.fold_padding import fold_padding
from .transforms.fuse_rms_norm import fuse_rms_norm
from .transforms.narrow_floats import narrow_floats, refuse_beyond_float32
from .transforms.sink_transposes import sink_transposes
from .transforms.split_phases import split_phases
from .user.placement import FIRST, QUANTIZE, Placed, Relation
from .user.rewrite import Rewrite, apply, blamed

Observer = Callable[[str, ir.Model], None]
Hold = Callable[[Rewrite, Sequence[Array]], None]
"""Raises if a user's pass has changed the graph's outputs for these inputs."""

_NARROWED = {"fp": {ir.DataType.DOUBLE}, "int": {ir.DataType.DOUBLE, ir.DataType.FLOAT16}}


@dataclass
class Context:
    """What the passes of one lowering read beside the graph, and what they leave for a check."""

    inputs: Sequence[Array]
    calibration: Sequence[Sequence[Array]]
    capabilities: Capabilities
    options: Mapping[str, Any]
    kept: KeptGraphs
    output_types: Sequence[ir.DataType | None] = ()
    in_float: ir.Model | None = None
    observe: Observer = lambda name, graph: None
    hold: Hold = lambda rewrite, inputs: None


Step = Callable[[ir.Model, Context], None]


@dataclass(frozen=True)
class OwnPass:
    """A function that changes the graph in place. Its name is that of its stage."""

    function: Callable[..., None]
    arguments: Callable[[Context], tuple[object, ...]] = lambda context: ()
    applies: Callable[[Capabilities], bool] = lambda capabilities: True
    before: Step | None = None
    after: Step | None = None
    """Work beside the pass that is no stage: a refusal, or a graph that is kept."""

    is_needed: bool = False
    """Whether emission relies on it, so that it must also see what a later pass of the user's adds."""

    @property
    def name(self) -> str:
        return self.function.__name__


def passes() -> list[OwnPass]:
    """In order. docs/architecture.md says what each does."""
    return [
        OwnPass(canonicalise, lambda c: (c.inputs,), after=_keep_parts),
        OwnPass(expand_qlinear),
        OwnPass(fuse_rms_norm),
        OwnPass(fold_quantized_constants, applies=_is_integer),
        OwnPass(decompose, lambda c: (c.capabilities,), is_needed=True),
        OwnPass(
            narrow_floats,
            lambda c: (_NARROWED[c.capabilities.profile],),
            before=_prepare_narrowing,
            is_needed=True,
        ),
        OwnPass(fold_affine, before=lambda graph, c: check_support(graph, c.capabilities)),
        OwnPass(fold_padding),
        OwnPass(split_phases, lambda c: (c.capabilities,), _takes_tosa, is_needed=True),
        OwnPass(convert_layout, applies=_takes_tosa, is_needed=True),
        OwnPass(sink_transposes, applies=_takes_tosa, after=_keep_wide_integers),
        OwnPass(saturate_masks, lambda c: (c.calibration, c.capabilities), _is_integer, _keep_unclamped),
        OwnPass(equalise, lambda c: (c.calibration,), _is_integer),
        OwnPass(
            quantize,
            lambda c: (c.calibration, c.options.get("activations", "int8")),
            _is_integer,
            _keep_in_float,
            _keep_quantized,
        ),
    ]


def lower(
    graph: ir.Model,
    inputs: Sequence[Array],
    calibration: Sequence[Sequence[Array]],
    capabilities: Capabilities,
    observe: Observer | None = None,
    *,
    keep: KeptGraphs | None = None,
    hold: Hold | None = None,
    **options: Any,
) -> Segment:
    """Change `graph` in place, pass by pass, showing it to `observe` after each, and emit the segment."""
    context = Context(inputs, calibration, capabilities, options, keep or KeptGraphs())
    context.observe, context.hold = observe or context.observe, hold or context.hold
    input_signature = [
        (value.name or "", array.dtype) for value, array in zip(graph.graph.inputs, inputs, strict=True)
    ]
    output_names = [value.name or "" for value in graph.graph.outputs]
    own = passes()
    for count in range(1, len(own) + 1):
        _run_last_of(own[:count], graph, context)
    outputs = zip(output_names, context.output_types, strict=True)
    output_signature = [(name, dtype.numpy()) for name, dtype in outputs if dtype]
    try:
        return emit_segment(graph, capabilities, input_signature, output_signature)
    except (LoweringError, UnsupportedModel) as error:
        late = {user.name for user in _users(context, "after", QUANTIZE) if _is_integer(capabilities)}
        if names := [each.name for each in context.kept.rewrites if each.name in late]:
            cause = error.refusals[0].reason if isinstance(error, UnsupportedModel) else repr(error.__cause__)
            cure = "each float op needs quantizers around it there"
            raise blamed(names[-1], f"left a graph that cannot be emitted ({cause}); {cure}") from error
        raise


def run_early_passes(graph: ir.Model, context: Context) -> None:
    """Those that know no target, which a model goes through before it is split."""
    _run_last_of(passes()[:1], graph, context)


def _run_last_of(so_far: Sequence[OwnPass], graph: ir.Model, context: Context) -> None:
    """With the user's passes around it, or in its place."""
    own, applies = so_far[-1], so_far[-1].applies(context.capabilities)
    _run_users(_users(context, "before", own.name), so_far[:-1], graph, context)
    if applies and own.before:
        with _blaming(own.name):
            own.before(graph, context)
    if replacements := _users(context, "instead_of", own.name):
        _run_users(replacements, so_far[:-1], graph, context)
    if applies and (not replacements or own.is_needed or own.name == FIRST):
        _run_own(own, graph, context)
        context.observe(replacements[-1].name if replacements else own.name, graph)
    _run_users(_users(context, "after", own.name), so_far, graph, context)
    if applies and own.after:
        with _blaming(own.name):
            own.after(graph, context)


def _run_own(own: OwnPass, graph: ir.Model, context: Context) -> None:
    with _blaming(own.name):
        own.function(graph, *own.arguments(context))


def _users(context: Context, relation: Relation, anchor: str) -> list[Placed]:
    placed: Sequence[Placed] = context.options.get("passes", ())
    return [each for each in placed if (each.relation, each.anchor) == (relation, anchor)]


def _run_users(users: Sequence[Placed], done: Sequence[OwnPass], graph: ir.Model, context: Context) -> None:
    done = [each for each in done if each.applies(context.capabilities)]
    names = [each.name for each in done]
    for user in users:
        rewrite = apply(user, graph, context.inputs, is_canonical=bool(done))
        context.observe(user.name, graph)
        if not rewrite:
            continue
        context.hold(rewrite, context.inputs)
        context.kept.rewrites += (rewrite,)
        if needed := [each for each in done if each.is_needed and QUANTIZE not in names]:
            for own in needed:
                _run_own(own, graph, context)
            context.observe(user.name, graph)
        if fold_affine.__name__ in names:
            check_support(graph, context.capabilities)


def emit_segment(
    graph: ir.Model, capabilities: Capabilities, inputs: Signature, outputs: Signature
) -> Segment:
    with _blaming("emit"):
        if not capabilities.takes_tosa:
            return emit_graph(graph, inputs, outputs)
        return emit(graph, capabilities, inputs, outputs)


def _is_integer(capabilities: Capabilities) -> bool:
    return capabilities.profile == "int"


def _takes_tosa(capabilities: Capabilities) -> bool:
    return capabilities.takes_tosa


def _prepare_narrowing(graph: ir.Model, context: Context) -> None:
    context.output_types = [value.dtype for value in graph.graph.outputs]
    if not _is_integer(context.capabilities):
        hold_bfloat16_in_float32(graph)
    refuse_beyond_float32(graph.graph, context.inputs, context.capabilities.target)


def _keep_parts(graph: ir.Model, context: Context) -> None:
    context.kept.parts, context.kept.folded_inputs = parts_graph(graph), folded_inputs(graph.graph)


def _keep_wide_integers(graph: ir.Model, context: Context) -> None:
    context.kept.wide_integers = wide_integer_graph(graph)


def _keep_unclamped(graph: ir.Model, context: Context) -> None:
    context.in_float = graph.clone() if _has_floats(graph) else None


def _keep_in_float(graph: ir.Model, context: Context) -> None:
    """A mask's clamp holds for the calibration data alone, so it counts as quantization."""
    if context.in_float and not has_clamped_masks(graph):
        context.in_float = graph.clone()


def _keep_quantized(graph: ir.Model, context: Context) -> None:
    context.kept.is_calibrated = is_calibrated(graph)
    if context.in_float:  # serialized only now, since calibration takes the most memory
        context.kept.in_float = serialized(context.in_float)
        context.in_float = None
        context.kept.quantized = serialized(graph)


def _has_floats(model: ir.Model) -> bool:
    return any(is_float(value) for node in model.graph for value in operands(node))


@contextmanager
def _blaming(step: str) -> Iterator[None]:
    try:
        yield
    except HiltError:
        raise
    except Exception as error:
        raise LoweringError(
            f"the pass '{step}' failed, which is a fault in hilt: {type(error).__name__}: {error}\n"
            "`hilt lower` writes the graph as it was before that pass; please report it."
        ) from error
