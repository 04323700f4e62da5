"""Matrix products. One with a constant right side is a `hilt.Linear`; any other is a MatMul of rank 3."""

import math

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, dtype_of, is_constant, is_float, rank_of, shape_of
from hilt.passes.graph.rewrite import Rule


def _gemm(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value, bias: ir.Value | None = None) -> ir.Value:
    x = b.transpose(x, [1, 0]) if attribute(node, "transA") else x
    y = b.transpose(y, [1, 0]) if attribute(node, "transB") else y
    alpha, beta = attribute(node, "alpha"), attribute(node, "beta")
    y = y if alpha == 1 else b("Mul", y, alpha)
    if bias is None or beta == 0:
        return b("MatMul", x, y)
    return b("Add", b.wide("MatMul", x, y), bias if beta == 1 else b("Mul", bias, beta))


def _matmul(b: Builder, node: ir.Node, x: ir.Value, y: ir.Value) -> ir.Value | None:
    if not is_float(x):
        raise Refused(f"TOSA has no matrix product of {dtype_of(x)}")
    result = shape_of(node.outputs[0])
    if rank_of(y) == 1:
        return b.reshape(b("MatMul", x, b.reshape(y, (*shape_of(y), 1))), result)
    *y_batch, depth, columns = shape_of(y)
    if is_constant(y) and math.prod(y_batch) == 1:
        weight = b.transpose(b.reshape(y, (depth, columns)), [1, 0])
        return b.reshape(b("hilt.Linear", x, weight, np.zeros(columns, dtype_of(x))), result)
    if rank_of(x) == rank_of(y) == 3 and shape_of(x)[0] == y_batch[0]:
        return None
    if math.prod(y_batch) == 1:
        rows = math.prod(shape_of(x)[:-1])
        x, y = b.reshape(x, (1, rows, depth)), b.reshape(y, (1, depth, columns))
    else:
        x = b.with_rank(x, max(rank_of(x), 2))
        batch = np.broadcast_shapes(shape_of(x)[:-2], y_batch)
        x, y = (_batched(b, operand, batch) for operand in (x, y))
    return b.reshape(b("MatMul", x, y), result)


def _batched(b: Builder, x: ir.Value, batch: tuple[int, ...]) -> ir.Value:
    matrix = shape_of(x)[-2:]
    return b.reshape(b("Expand", x, [*batch, *matrix]), (math.prod(batch), *matrix))


RULES: dict[str, Rule] = {"Gemm": _gemm, "MatMul": _matmul}
