"""TOSA operators that a target lacks, built exactly from the integer arithmetic that it has.

If it lacks one on booleans, those are bytes that hold 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hilt.passes.base.errors import Refused
from hilt.passes.base.storage import BOOL, INT8, INT16, INT32, DType

from . import windows
from .fixed_point import byte_planes, rescale
from .ops import Ops
from .tensor import Tensor, constant

_BASE = 2**15

Emulation = Callable[..., Tensor]
"""`emulation(ops, dtype, *inputs, *attributes)` returns what the operator would."""


class EmulatingOps(Ops):
    def emit(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any] = (),
    ) -> Tensor:
        tensors = [replace(x, scale=1.0, zero_point=0) for x in inputs if isinstance(x, Tensor)]
        form = _form_of(op, tensors, dtype, attributes)
        if op == "CAST" and not self.capabilities.has_booleans and BOOL in (tensors[0].dtype, dtype):
            return _cast_boolean(self, dtype, *tensors)
        if not self.capabilities.lacks(op) and form not in self.capabilities.missing_forms:
            return super().emit(op, inputs, shape, dtype, attributes)
        if op not in _EMULATIONS:
            raise Refused(f"the target has no {op}")
        return self.reshape(_EMULATIONS[op](self, dtype, *tensors, *attributes), shape)

    def divide(self, x: Tensor, y: Tensor, largest: int = 2**31, least_divisor: int = 1) -> Tensor:
        if "INTDIV" not in self.capabilities.missing_ops:
            return super().divide(x, y)
        if y.data is not None:
            least_divisor = max(int(np.abs(y.data.astype(np.int64)).min()), 1)
        bits = (min(largest, 2**31 - 1) // least_divisor).bit_length()
        x, y = self.same_rank(x, y)
        return _long_division(self, x, y, max(bits, 1))


def _form_of(op: str, inputs: Sequence[Tensor], dtype: DType, attributes: Sequence[Any]) -> str:
    """The name under which `Capabilities.missing_forms` would list this use of `op`."""
    if op == "CAST" and dtype.itemsize < inputs[0].dtype.itemsize:
        return "narrowing CAST"
    if op == "ARITHMETIC_RIGHT_SHIFT" and not attributes[0]:
        return "truncating ARITHMETIC_RIGHT_SHIFT"
    return f"{inputs[0].dtype} {op}"


def _bytes(t: Ops, x: Tensor) -> Tensor:
    if x.dtype != BOOL:
        return x
    return t.cast(x, INT8) if t.capabilities.has_booleans else replace(x, dtype=INT8)


def _wide(t: Ops, x: Tensor) -> Tensor:
    return t.cast(_bytes(t, x), INT32)


def _narrow(t: Ops, x: Tensor, dtype: DType) -> Tensor:
    """For int32 values that are known to fit."""
    return x if dtype == INT32 else replace(rescale(t, x, 1, INT8 if dtype == BOOL else dtype), dtype=dtype)


def _is_positive(t: Ops, x: Tensor) -> Tensor:
    return t.elementwise("MINIMUM", t.elementwise("MAXIMUM", x, 0), 1)


def _cast_boolean(t: Ops, dtype: DType, x: Tensor) -> Tensor:
    if dtype != BOOL:
        return t.cast(_bytes(t, x), dtype)
    return _narrow(t, t.elementwise("MINIMUM", t.unary("ABS", _wide(t, x)), 1), BOOL)


def _greater(t: Ops, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    return _narrow(t, _is_positive(t, t.elementwise("SUB", x, y)), BOOL)


def _greater_equal(t: Ops, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    return _narrow(t, t.elementwise("SUB", 1, _is_positive(t, t.elementwise("SUB", y, x))), BOOL)


def _equal(t: Ops, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    distance = t.unary("ABS", t.elementwise("SUB", x, y))
    return _narrow(t, t.elementwise("MAXIMUM", t.elementwise("SUB", 1, distance), 0), BOOL)


def _logical(op: str, t: Ops, dtype: DType, x: Tensor, y: Tensor) -> Tensor:
    result = t.elementwise(op, _wide(t, x), _wide(t, y))
    return _narrow(t, t.unary("ABS", result) if op == "SUB" else result, BOOL)


def _not(t: Ops, dtype: DType, x: Tensor) -> Tensor:
    return _narrow(t, t.elementwise("SUB", 1, _wide(t, x)), BOOL)


def _select(t: Ops, dtype: DType, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    chosen = _wide(t, condition)
    first = t.elementwise("MUL", chosen, _wide(t, x))
    second = t.elementwise("MUL", t.elementwise("SUB", 1, chosen), _wide(t, y))
    return _narrow(t, t.elementwise("ADD", first, second), dtype)


def _reduce_booleans(op: str, t: Ops, dtype: DType, x: Tensor, axis: int) -> Tensor:
    return replace(t.reduce(op, _bytes(t, x), [axis]), dtype=BOOL)


def _reduce_by_halves(op: str, t: Ops, dtype: DType, x: Tensor, axis: int, *_: Any) -> Tensor:
    while (size := x.shape[axis]) > 1:
        half = math.ceil(size / 2)
        x = t.elementwise(op, t.slice_axis(x, axis, 0, half), t.slice_axis(x, axis, size - half, half))
    return x


def _reduce_min(t: Ops, dtype: DType, x: Tensor, axis: int, *_: Any) -> Tensor:
    """-1 - x reverses the order of a type's values, and stays within it."""
    if dtype == INT32:
        return _reduce_by_halves("MINIMUM", t, dtype, x, axis)
    return _complement(t, dtype, t.reduce("REDUCE_MAX", _complement(t, dtype, x), [axis]))


def _complement(t: Ops, dtype: DType, x: Tensor) -> Tensor:
    return _narrow(t, t.elementwise("SUB", -1, _wide(t, x)), dtype)


def _floor_shift(t: Ops, x: Tensor, bits: int) -> Tensor:
    return t.shift_right(t.elementwise("SUB", x, 1 << bits - 1), bits, rounded=True) if bits else x


def _shift_right(t: Ops, dtype: DType, x: Tensor, amount: Tensor, *_: Any) -> Tensor:
    if amount.data is None or amount.data.size > 1:
        raise Refused("the target shifts right only by a constant")
    return _narrow(t, _floor_shift(t, _wide(t, x), int(amount.data.item())), dtype)


def _wrap(t: Ops, dtype: DType, x: Tensor) -> Tensor:
    bits, x = 8 * dtype.itemsize, _wide(t, x)
    turns = t.elementwise("LOGICAL_LEFT_SHIFT", t.shift_right(x, bits, rounded=True), bits)
    return _narrow(t, t.elementwise("SUB", x, turns), dtype)


def _low_bits(t: Ops, dtype: DType, x: Tensor, mask: Tensor) -> Tensor:
    number = int(mask.data.item()) if mask.data is not None and mask.data.size == 1 else -1
    if number < 0 or number & (number + 1):
        raise Refused("the target has no BITWISE_AND, except to keep the low bits")
    bits, x = number.bit_length(), _wide(t, x)
    return _narrow(
        t, t.elementwise("SUB", x, t.elementwise("LOGICAL_LEFT_SHIFT", _floor_shift(t, x, bits), bits)), dtype
    )


def _sign_and_magnitude(t: Ops, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """1 or -1, whether it is negative, and the magnitude, less 1 if so: -2**31 has no other in int32."""
    if x.data is not None:
        below = x.data < 0
        return (
            constant(1 - 2 * below, INT32),
            constant(below, INT32),
            constant(np.where(below, ~x.data, x.data), INT32),
        )
    is_negative = t.elementwise("SUB", 0, t.elementwise("MAXIMUM", t.elementwise("MINIMUM", x, 0), -1))
    sign = t.elementwise("SUB", t.elementwise("SUB", 1, is_negative), is_negative)
    return sign, is_negative, t.elementwise("MUL", t.elementwise("ADD", x, is_negative), sign)


def _long_division(t: Ops, x: Tensor, y: Tensor, bits: int) -> Tensor:
    """For a quotient of up to `bits` bits. A divisor of 0 counts as 1."""
    x_sign, x_is_negative, rest = _sign_and_magnitude(t, x)
    y_sign, y_is_negative, y_size = _sign_and_magnitude(t, y)
    if y.data is None:
        largest_rest = t.elementwise(
            "MAXIMUM", t.elementwise("ADD", t.elementwise("SUB", y_size, 1), y_is_negative), 0
        )
    else:
        largest_rest = constant(np.maximum(np.abs(y.data.astype(np.int64)) - 1, 0), INT32)
    if rest.data is not None:  # An operator needs one input that is no constant.
        rest = t.elementwise("ADD", t.elementwise("MINIMUM", largest_rest, 0), rest)
    quotient = None
    for place in reversed(range(bits)):
        fits = _is_positive(t, t.elementwise("SUB", _floor_shift(t, rest, place), largest_rest))
        digit = t.elementwise("MUL", fits, 1 << place)
        rest = t.elementwise(
            "SUB", t.elementwise("SUB", rest, digit), t.elementwise("MUL", digit, largest_rest)
        )
        quotient = t.elementwise("ADD", quotient, digit) if quotient else digit
    assert quotient is not None
    # The 1 that a negative dividend has given up may complete another divisor.
    is_complete = t.elementwise("SUB", 1, _is_positive(t, t.elementwise("SUB", largest_rest, rest)))
    parts = (quotient, t.elementwise("MUL", is_complete, x_is_negative))
    return t.elementwise(
        "ADD", *(t.elementwise("MUL", t.elementwise("MUL", p, x_sign), y_sign) for p in parts)
    )


def _argmax(t: Ops, dtype: DType, x: Tensor, axis: int, *_: Any) -> Tensor:
    """Each maximum scores its distance from the end, so the first has the highest score.

    Only 16-bit scores have a maximum, so a longer distance is found digit by digit.
    """
    size = x.shape[axis]
    is_best = t.elementwise("EQUAL", _wide(t, x), _wide(t, t.reduce("REDUCE_MAX", x, [axis])))
    distances = np.arange(size, 0, -1).reshape(size, *[1] * (x.rank - axis - 1))

    def highest(chosen: Tensor, scores: Tensor) -> Tensor:
        return _wide(
            t, t.reduce("REDUCE_MAX", _narrow(t, t.elementwise("MUL", chosen, scores), INT16), [axis])
        )

    if size < _BASE:
        return t.elementwise("SUB", size, highest(_wide(t, is_best), constant(distances, INT32)))
    high, low = (constant(digit, INT32) for digit in np.divmod(distances, _BASE))
    first = highest(chosen := _wide(t, is_best), high)
    second = highest(t.elementwise("MUL", chosen, _wide(t, t.elementwise("EQUAL", first, high))), low)
    return t.elementwise("SUB", t.elementwise("SUB", size, second), t.elementwise("MUL", first, _BASE))


def _gather(t: Ops, dtype: DType, values: Tensor, indices: Tensor) -> Tensor:
    """A product with one-hot rows."""
    batch, size, width = values.shape
    count = indices.shape[1]
    one_hot = _bytes(
        t, t.elementwise("EQUAL", t.reshape(indices, (batch, count, 1)), constant(range(size), INT32))
    )
    if dtype == INT32:
        columns = t.reshape(t.transpose(values, [0, 2, 1]), (batch, 1, width, size))
        chosen = t.elementwise("MUL", t.reshape(_wide(t, one_hot), (batch, count, 1, size)), columns)
        return t.reduce("REDUCE_SUM", chosen, [3])
    if dtype == INT8:
        return _narrow(t, _pick_bytes(t, one_hot, values), INT8)
    high, low = (_pick_bytes(t, one_hot, plane) for plane in byte_planes(t, values))
    return _narrow(t, t.elementwise("ADD", t.elementwise("MUL", high, 256), low), INT16)


def _pick_bytes(t: Ops, one_hot: Tensor, values: Tensor) -> Tensor:
    (batch, count, size), width = one_hot.shape, values.shape[2]
    if values.data is None or batch > 1:
        return windows.matmul(t, one_hot, values)
    weight = replace(t.reshape(t.transpose(values, [0, 2, 1]), (width, 1, 1, size)), zero_point=0)
    bias = constant([-values.zero_point] * width, INT32)
    rows = t.reshape(one_hot, (count, 1, 1, size))
    return t.reshape(
        windows.convolve(t, "CONV2D", (rows, weight, bias), (count, 1, 1, width)), (1, count, width)
    )


_EMULATIONS: dict[str, Emulation] = {
    "ARGMAX": _argmax,
    "ARITHMETIC_RIGHT_SHIFT": _shift_right,
    "BITWISE_AND": _low_bits,
    "BITWISE_NOT": _complement,
    "CAST": _wrap,
    "EQUAL": _equal,
    "GATHER": _gather,
    "GREATER": _greater,
    "GREATER_EQUAL": _greater_equal,
    "LOGICAL_AND": partial(_logical, "MINIMUM"),
    "LOGICAL_NOT": _not,
    "LOGICAL_OR": partial(_logical, "MAXIMUM"),
    "LOGICAL_XOR": partial(_logical, "SUB"),
    "REDUCE_ALL": partial(_reduce_booleans, "REDUCE_MIN"),
    "REDUCE_ANY": partial(_reduce_booleans, "REDUCE_MAX"),
    "REDUCE_MAX": partial(_reduce_by_halves, "MAXIMUM"),
    "REDUCE_MIN": _reduce_min,
    "SELECT": _select,
}
