"""The pass stack, from an imported graph to a program in TOSA or, for a float engine, ONNX."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
import onnx_ir as ir

from .analysis.kept_graphs import KeptGraphs
from .analysis.output_parts import parts_graph
from .analysis.wide_integers import wide_integer_graph
from .base.capabilities import Capabilities
from .base.errors import HiltError, LoweringError
from .base.program import Array, Segment, Signature
from .emit.onnx import emit_graph
from .emit.tosa.emit import emit
from .graph.helpers import is_float, operands
from .graph.host import serialized
from .quantization import quantize
from .quantization.given import fold_quantized_constants
from .quantization.masks import saturate_masks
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

Observer = Callable[[str, ir.Model], None]

_NARROWED = {"fp": {ir.DataType.DOUBLE}, "int": {ir.DataType.DOUBLE, ir.DataType.FLOAT16}}


def lower(
    graph: ir.Model,
    inputs: Sequence[Array],
    calibration: Sequence[Sequence[Array]],
    capabilities: Capabilities,
    observe: Observer | None = None,
    *,
    activations: Literal["int8", "int16"] = "int8",
    keep: KeptGraphs | None = None,
) -> Segment:
    """Change `graph` in place, pass by pass, showing it to `observe` after each, and emit the program."""

    def apply(step: Callable[..., None], *arguments: object) -> None:
        with _blaming(step.__name__):
            step(graph, *arguments)
        if observe:
            observe(step.__name__, graph)

    input_signature = [
        (value.name or "", array.dtype) for value, array in zip(graph.graph.inputs, inputs, strict=True)
    ]
    output_names = [value.name or "" for value in graph.graph.outputs]

    apply(canonicalise, inputs)
    if keep:
        with _blaming(canonicalise.__name__):
            keep.parts = parts_graph(graph)
    apply(expand_qlinear)
    apply(fuse_rms_norm)
    if capabilities.profile == "int":
        apply(fold_quantized_constants)
    apply(decompose, capabilities)
    output_types = [value.dtype for value in graph.graph.outputs]
    if capabilities.profile == "fp":
        hold_bfloat16_in_float32(graph)
    refuse_beyond_float32(graph.graph, inputs, capabilities.target)
    apply(narrow_floats, _NARROWED[capabilities.profile])
    check_support(graph, capabilities)
    apply(fold_affine)
    apply(fold_padding)
    if capabilities.format == "tosa":
        apply(split_phases, capabilities)
        apply(convert_layout)
        apply(sink_transposes)
        if keep:
            with _blaming(sink_transposes.__name__):
                keep.wide_integers = wide_integer_graph(graph)
    if capabilities.profile == "int":
        unclamped = graph.clone() if keep and _has_floats(graph) else None
        apply(saturate_masks, calibration, capabilities)
        if keep and unclamped:
            # A mask's clamp holds for the calibration data alone, so it counts as quantization.
            with _blaming(saturate_masks.__name__):
                keep.in_float = serialized(graph if _clips(graph) == _clips(unclamped) else unclamped)
        apply(quantize, calibration, np.dtype(activations))
        if keep and keep.in_float:
            keep.quantized = serialized(graph)
    output_signature = [
        (name, dtype.numpy()) for name, dtype in zip(output_names, output_types, strict=True) if dtype
    ]
    return emit_segment(graph, capabilities, input_signature, output_signature)


def emit_segment(
    graph: ir.Model, capabilities: Capabilities, inputs: Signature, outputs: Signature
) -> Segment:
    with _blaming("emit"):
        if capabilities.format == "onnx":
            return emit_graph(graph, inputs, outputs)
        return emit(graph, capabilities, inputs, outputs)


def _has_floats(model: ir.Model) -> bool:
    return any(is_float(value) for node in model.graph for value in operands(node))


def _clips(model: ir.Model) -> int:
    return sum(node.op_type == "Clip" for node in model.graph)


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
