"""Fake quantization, and the quantizers of PT2E graphs. Both become ONNX's, which keep their scales."""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype

from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import constant_of, rank_of

from .builder import Builder, Operand, Value, maps, onnx_type_of
from .prepared import fused_grid

_FLOAT = ir.DataType.FLOAT
_STEP_TYPES = [ir.DataType[name] for name in ("INT8", "UINT8", "INT16", "UINT16")]
_PT2E = "quantized_decomposed::"


def _known(g: Builder, parameter: Operand | None) -> Array:
    array = constant_of(parameter) if isinstance(parameter, Value) else np.asarray(parameter or 0)
    if array is None:
        g.refuse("its scale or zero point is computed as the model runs; quantize the model statically")
    return array


class _Grid:
    def __init__(self, g: Builder, scale: Operand, zero_point: Operand | None, axis: int | None) -> None:
        self._g, self._axis = g, axis
        scales = _known(g, scale).astype(np.float32).reshape(() if axis is None else -1)
        self._scales, self._zeros = scales, np.resize(_known(g, zero_point), scales.shape)

    def quantize(self, x: Value, low: int, high: int, dtype: ir.DataType) -> Value:
        g, limits = self._g, np.iinfo(dtype.numpy())
        scales, zeros = (self._spread(each, rank_of(x)) for each in (self._scales, self._zeros))
        if (array := constant_of(x)) is not None:  # PyTorch multiplies by the inverse, where ONNX divides.
            known = np.rint(array.astype(np.float32) * (np.float32(1) / scales)).astype(np.float64) + zeros
            return g.constant(np.clip(known, low, high), dtype)
        x = g.cast(x, _FLOAT)
        if dtype not in _STEP_TYPES:
            steps = g.op(
                "Add", g.op("Round", g.op("Div", x, g.constant(scales, _FLOAT))), g.constant(zeros, _FLOAT)
            )
            bounds = (g.constant(np.clip(each, -(2**30), 2**30), _FLOAT) for each in (low, high))
            return g.op("Cast", g.op("Clip", steps, *bounds), to=int(dtype))
        if (low, high) != (limits.min, limits.max):
            least, most = (g.constant((each - zeros) * scales, _FLOAT) for each in (low, high))
            x = (
                g.op("Clip", x, least, most)
                if self._axis is None
                else g.op("Min", g.op("Max", x, least), most)
            )
        return g.op("QuantizeLinear", x, *self._operands(dtype), axis=self._axis)

    def dequantize(self, stored: Value, dtype: ir.DataType) -> Value:
        real = self._g.op("DequantizeLinear", stored, *self._operands(dtype), axis=self._axis)
        real.dtype = _FLOAT
        return self._g.cast(real)

    def fitting_type(self, low: int, high: int) -> ir.DataType:
        least, most = min(low, self._zeros.min()), max(high, self._zeros.max())
        fitting = (each for each in _STEP_TYPES if each.min <= least and most <= each.max)
        return next(fitting, ir.DataType.INT32)

    def _operands(self, dtype: ir.DataType) -> tuple[Value, Value]:
        return self._g.constant(self._scales, _FLOAT), self._g.constant(self._zeros, dtype)

    def _spread(self, array: Array, rank: int) -> Array:
        return array if self._axis is None else array.reshape(-1, *[1] * (rank - 1 - self._axis % rank))


@maps("fake_quantize_per_channel_affine", "fake_quantize_per_channel_affine_cachemask")
@maps("_fake_quantize_learnable_per_channel_affine")
def fake_quantize(
    g: Builder, x: Value, scale: Operand, zero: Operand, axis: int | None, low: int, high: int, *_: object
) -> Value:
    if _known(g, zero).dtype.kind == "f" and (_known(g, zero) % 1).any():
        g.refuse("its zero point is no whole number")
    grid = _Grid(g, scale, zero, axis)
    dtype = grid.fitting_type(low, high)
    return grid.dequantize(grid.quantize(x, low, high, dtype), dtype)


@maps("fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams")
@maps("fake_quantize_per_tensor_affine_cachemask", "_fake_quantize_learnable_per_tensor_affine")
def fake_quantize_tensor(
    g: Builder, x: Value, scale: Operand, zero: Operand, low: int, high: int, *_: object
) -> Value:
    return fake_quantize(g, x, scale, zero, None, low, high)


@maps("fused_moving_avg_obs_fake_quant")
def observe_and_fake_quantize(g: Builder, x: Value, observes: Value, is_on: Value, *others: Any) -> Value:
    least, most, _, _, _, low, high, axis, is_per_channel, is_symmetric = others
    if _known(g, observes).any():
        g.refuse("its observer is on; call model.apply(disable_observer) before exporting")
    if not _known(g, is_on).any():
        return x
    least, most = (torch.tensor(_known(g, each)) for each in (least, most))
    scale, zero = fused_grid(least, most, low, high, is_symmetric)
    grid = g.constant(scale.numpy(), _FLOAT), g.constant(zero.numpy(), ir.DataType.INT32)
    return fake_quantize(g, x, *grid, axis if is_per_channel else None, low, high)


@maps(f"{_PT2E}quantize_per_channel")
def quantize(
    g: Builder,
    x: Value,
    scale: Operand,
    zero: Operand,
    axis: int | None,
    low: Operand,
    high: Operand,
    dtype: torch.dtype,
) -> Value:
    if dtype.is_floating_point:
        g.refuse(f"it quantizes to {dtype}, and hilt only to integers")
    bounds = int(_known(g, low).item()), int(_known(g, high).item())
    return _Grid(g, scale, zero, axis).quantize(x, *bounds, from_torch_dtype(dtype))


@maps(f"{_PT2E}dequantize_per_channel")
def dequantize(
    g: Builder, x: Value, scale: Operand, zero: Operand | None, axis: int | None, *_: object
) -> Value:
    if onnx_type_of(x).is_floating_point():
        g.refuse(f"it dequantizes {str(x.dtype).lower()}, and hilt only integers")
    return _Grid(g, scale, zero, axis).dequantize(x, onnx_type_of(x))


for _form in ("", ".tensor", ".tensor2"):
    maps(f"{_PT2E}quantize_per_tensor{_form}")(lambda g, x, a, b, *rest: quantize(g, x, a, b, None, *rest))
    maps(f"{_PT2E}dequantize_per_tensor{_form}")(lambda g, x, a, b, *_: dequantize(g, x, a, b, None))
