"""Reads a user's value as an array, and converts it to a model's type without loss."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..base.errors import InputError
from ..base.program import Array, Quantization
from .files import first_line
from .source import ProgramSource, Source


def numpy_of(value: Any) -> Any:
    """A torch tensor as an array, and anything else as it is."""
    return as_array(value, "a tensor") if is_array(value) and not isinstance(value, np.ndarray) else value


def quantization_of_input(source: Source, position: int) -> Quantization | None:
    """What an input's integers mean, if the model takes quantized ones."""
    if not isinstance(source, ProgramSource):
        return None
    port = next((port for port in source.segment.inputs if port.position == position), None)
    if port is None or port.quantization is None or is_floating(port.dtype):
        return None
    # A model's uint8 may be the device's int8.
    offset = np.iinfo(port.dtype).min - np.iinfo(port.device_dtype).min
    return replace(port.quantization, zero_point=port.quantization.zero_point + offset)


def is_array(value: object) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor))


def is_floating(dtype: np.dtype[Any]) -> bool:
    """NumPy's kind misses bfloat16 and the 8-bit floats."""
    return "float" in dtype.name


def as_array(value: object, label: str) -> Array:
    if isinstance(value, tuple | list) and any(is_array(item) for item in value):
        raise InputError(f"{label} is a {type(value).__name__} of arrays; pass each as an input of its own")
    try:
        if is_array(value) and not isinstance(value, np.ndarray):
            from .pytorch.tensors import to_numpy

            return to_numpy(value)  # type: ignore[arg-type]
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
        if array.dtype.kind not in "OSUMm":
            ir.DataType.from_numpy(array.dtype)
            return array
        cause = f"a {type(value).__name__} of {array.dtype}" if array.ndim else f"a {type(value).__name__}"
    except (TypeError, ValueError, RuntimeError) as error:
        cause = first_line(error)
    raise InputError(f"{label} is not an array of numbers ({cause}); pass a NumPy array or a torch tensor")


def converted_to(array: Array, dtype: np.dtype[Any], quantization: Quantization | None, label: str) -> Array:
    """A copy, so that neither a reused buffer nor an in-place operator reaches the other side."""
    if array.dtype == dtype:
        return np.array(array, order="C")
    if quantization and is_floating(array.dtype):
        refuse_nan(array, label)
        return np.array(quantization.quantize(array, dtype), order="C")

    is_same_kind = array.dtype.kind == dtype.kind or (is_floating(array.dtype) and is_floating(dtype))
    widens = is_same_kind and np.can_cast(array.dtype, dtype)
    # Python and NumPy give these two types to numbers whose type nobody chose.
    by_default = array.dtype == np.int64 or (array.dtype == np.float64 and is_floating(dtype))
    if not (widens or by_default):
        raise InputError(f"{label} is {array.dtype} but the model takes {dtype}; convert it")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, order="C")
        if is_floating(array.dtype):
            lost = np.isfinite(array) & ~np.isfinite(converted)
            if not converted.any():
                lost = array != 0
        else:
            lost = (converted.astype(array.dtype) != array) | ((converted < 0) != (array < 0))
    if lost.any():
        raise InputError(
            f"{label} is {array.dtype} and holds {array[lost].flat[0]}, which does not fit the model's "
            f"{dtype}; use values that do"
        )
    return converted


def refuse_nan(array: Array, label: str) -> None:
    if is_floating(array.dtype) and np.isnan(array).any():
        where = [int(index) for index in np.argwhere(np.isnan(array))[0]]
        raise InputError(f"{label} holds NaN at {where}, which has no quantized value; replace it")


def shape_text(shape: Sequence[int | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"
