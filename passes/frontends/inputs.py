"""Turns what users pass as inputs and expected outputs into arrays of exactly the model's types."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..base.errors import InputError
from ..base.program import Array, Port
from ..graph.limits import MAX_ELEMENTS
from .arrays import (
    as_array,
    converted_to,
    quantization_of_input,
    shape_text,
)
from .source import ProgramSource, Source, input_name, positional

MAX_DATA_BYTES = 4 * 2**30
"""For all calibration samples together, and for the made-up inputs of a model."""


@dataclass(frozen=True)
class DeferredOutputs:
    """Expected outputs that can be read only once the ports are known, as a raw file's."""

    read: Callable[[Sequence[Port]], list[Array]]


def conform_inputs(
    source: Source, args: Sequence[object], kwargs: Mapping[str, object] | None = None
) -> list[Array]:
    """One new C-ordered array per input of the model."""
    if isinstance(source, ProgramSource):
        return _in_source_types(source, positional(source, args, kwargs or {}))
    arrays = _in_source_types(source, source.flatten(args, kwargs or {}))
    return [source.held(index, x, f"input {input_name(source, index)}") for index, x in enumerate(arrays)]


def _in_source_types(source: Source, values: Sequence[object]) -> list[Array]:
    if source.inputs is None:
        arrays = []
        for position, value in enumerate(values):
            label = f"input {input_name(source, position)}"
            array = as_array(value, label)
            check_values(array.shape, label)
            dtype = source.float_dtype if array.dtype == np.float64 else array.dtype
            arrays.append(converted_to(array, dtype, None, label))
        return arrays

    if len(values) != len(source.inputs):
        wanted = ", ".join(f"'{spec.name}' {spec.dtype}{shape_text(spec.shape)}" for spec in source.inputs)
        raise InputError(
            f"{source.name} takes {len(source.inputs)} input(s) ({wanted}) but got {len(values)}; "
            "pass one array for each, as separate arguments in that order"
        )
    arrays = []
    for position, (spec, value) in enumerate(zip(source.inputs, values, strict=True)):
        label = f"input '{spec.name}'"
        array = as_array(value, label)
        if not _fits(array.shape, spec.shape):
            cure = "add the batch axis" if _fits((1, *array.shape), spec.shape) else "pass that shape"
            raise InputError(
                f"{label} has shape {shape_text(array.shape)} but the model takes "
                f"{shape_text(spec.shape)}; {cure}"
            )
        check_values(array.shape, label)
        arrays.append(converted_to(array, spec.dtype, quantization_of_input(source, position), label))
    return arrays


def conform_expected(ports: Sequence[Port], expected: object) -> list[Array]:
    """One array per output, in the source's type. A quantized one may be real numbers or stored integers."""
    if isinstance(expected, DeferredOutputs):
        expected = expected.read(ports)
    values = expected if isinstance(expected, tuple | list) else (expected,)
    if len(values) != len(ports):
        wanted = ", ".join(f"'{port.name}' {port.dtype}{shape_text(port.shape)}" for port in ports)
        raise InputError(
            f"the model has {len(ports)} output(s) ({wanted}) but {len(values)} are expected; "
            "give one array for each, in that order"
        )
    arrays = []
    for port, value in zip(ports, values, strict=True):
        label = f"the expected output '{port.name}'"
        array = as_array(value, label)
        if array.shape != port.shape:
            raise InputError(
                f"{label} has shape {shape_text(array.shape)} but the model gives "
                f"{shape_text(port.shape)}; reshape it"
            )
        if port.quantization and port.dtype.kind == "f" and array.dtype == port.device_dtype:
            arrays.append(array)  # the integers that the device stores
        else:
            is_real = port.quantization and port.dtype.kind != "f" and array.dtype.kind == "f"
            arrays.append(converted_to(array, np.dtype(np.float32) if is_real else port.dtype, None, label))
    return arrays


def check_values(shape: tuple[int, ...], label: str) -> None:
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise InputError(
            f"{label} {shape_text(shape)} is over the limit of {MAX_ELEMENTS:,} values; make it smaller"
        )


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...] | None) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(w in (None, s) for s, w in zip(shape, wanted, strict=True))
