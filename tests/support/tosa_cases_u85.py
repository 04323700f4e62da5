"""Random TOSA graphs that only the U85 takes, or that make Vela use what only it has."""

from functools import partial

import numpy as np
from tosa_tools import tosa_serializer as ts

from support.tosa_builder import PROPAGATE
from support.tosa_cases import (
    any_input,
    convolve,
    image,
    matmul,
    narrow_input,
    operand_shapes,
    requantize,
    weighted,
    zero_point,
)

# For the U85, Vela gets a product with a scale for each channel wrong.
U85_CASES = {"matmul": partial(matmul, per_channel=False)}


def case(function):
    U85_CASES[function.__name__] = function
    return function


def flags(b, shape):
    return b.op("CAST", [b.input(shape, "int8", 0, 1)], dtype="bool")


def dense(b, x, weights):
    """A convolution with these very weights, and its sums."""
    wide, (filters, height, width, _) = x.dtype == "int16", weights.shape
    sums = "int48" if wide else "int32"
    operands = [x, b.const(weights, "int8"), b.const(b.random(filters, "int16"), sums)]
    operands += [b.const(zero_point(b, x.dtype), x.dtype), b.const(0, "int8")]
    shape = (1, x.shape[1] - height + 1, x.shape[2] - width + 1, filters)
    attributes = (0,) * 4, (1, 1), (1, 1), False, getattr(ts.DType, sums.upper())
    y = b.op("CONV2D", operands, *attributes, shape=shape, dtype=sums)
    return requantize(b, y, (20_000 if wide else 150) * 60 * weights[0].size ** 0.5, "int16")


@case
def sparse_weights(b):
    x, side = narrow_input(b, (1, 9, 8, b.pick(8, 20, 128, 200))), b.pick(1, 3)
    weights = b.random((b.integer(20, 150), side, side, x.shape[3]), "int8", -127)
    kept = b.rng.permuted(np.resize([1, 1, 0, 0], (weights.size // 4, 4)), axis=1)
    return dense(b, x, weights * kept.reshape(weights.shape))


def few_pixels(b, values):
    """Each weight is used so seldom that decoding sets the pace."""
    side = b.pick(1, 1, 3)
    x = b.input((1, side + 1, side + 1, 128 if side == 1 else 16), b.pick("int8", "int8", "int8", "int16"))
    return dense(b, x, b.rng.choice(values, (b.pick(128, 128, b.integer(60, 200)), side, side, x.shape[3])))


@case
def weights_of_four_values(b):
    return few_pixels(b, b.random(4, "int8", -127))


@case
def weights_of_sixteen_values(b):
    return few_pixels(b, b.random(16, "int8", -127))


@case
def weights_of_any_value(b):
    return few_pixels(b, np.arange(-127, 128))


@case
def long_stride(b):
    """Vela makes a step of each tap."""
    x, attributes = narrow_input(b, (1, 13, 18, b.integer(1, 16))), ((0,) * 4, (5, 5), (1, 1))
    return weighted(b, "DEPTHWISE_CONV2D", x, (3, 3, x.shape[3], 1), 9, attributes, (1, 3, 4, x.shape[3]))


@case
def long_kernel(b):
    x = narrow_input(b, (1, 2, 90, 3))
    return dense(b, x, b.random((5, 1, 70, 3), "int8", -127))


@case
def turned_convolution(b):
    y = convolve(b, narrow_input(b, image(b, 3)), b.integer(17, 70))
    if b.integer(0, 1):
        return b.op("REVERSE", [y], b.integer(1, 2))
    order = [0, *b.pick((2, 1, 3), (1, 3, 2), (2, 3, 1), (3, 1, 2), (3, 2, 1))]
    return b.op("TRANSPOSE", [y], order, shape=[y.shape[axis] for axis in order])


@case
def reverse_any(b):
    return b.op("REVERSE", [any_input(b, image(b, 2))], b.integer(1, 3))


@case
def matmul16(b):
    batch, rows, inner, columns = b.integer(1, 3), b.integer(1, 9), b.integer(1, 140), b.integer(1, 40)
    operands = [b.input((batch, rows, inner), "int16"), b.input((batch, inner, columns), "int16")]
    sums = b.op(
        "MATMUL", [*operands, *[b.const(0, "int16")] * 2], shape=(batch, rows, columns), dtype="int48"
    )
    return requantize(b, sums, 1e9 * inner**0.5, per_channel=False)


@case
def compare_and_select(b):
    shape, shapes = operand_shapes(b)
    op, dtype = b.pick("EQUAL", "GREATER", "GREATER_EQUAL"), b.pick("int8", "int16", "int32")
    chosen = b.op(op, [b.input(each, "int32", -2, 2) for each in shapes], shape=shape, dtype="bool")
    return b.op("SELECT", [chosen, b.input(shape, dtype), b.input(shape, dtype)], dtype=dtype)


@case
def bitwise(b):
    (shape, shapes), dtype = operand_shapes(b), b.pick("int8", "int16", "int32")
    op = b.pick("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR")
    return b.op("BITWISE_NOT", [b.op(op, [b.input(each, dtype) for each in shapes], shape=shape)])


@case
def logical(b):
    shape, axis = image(b, deepest=4), b.integer(1, 3)
    both = b.op(b.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"), [flags(b, shape), flags(b, shape)])
    reduced = (*shape[:axis], 1, *shape[axis + 1 :])
    result = b.op(b.pick("REDUCE_ALL", "REDUCE_ANY"), [b.op("LOGICAL_NOT", [both])], axis, shape=reduced)
    return b.op("CAST", [result], dtype="int8")


@case
def any_shift(b):
    x = any_input(b, image(b))
    operands = [x, b.input(x.shape, x.dtype, 0, 8 * np.dtype(x.dtype).itemsize - 1)]
    op, *rounds = b.pick(
        ["LOGICAL_LEFT_SHIFT"],
        ["LOGICAL_RIGHT_SHIFT"],
        ["ARITHMETIC_RIGHT_SHIFT", False],
        ["ARITHMETIC_RIGHT_SHIFT", True],
    )
    return b.op(op, operands, *rounds)


@case
def divide(b):
    x = b.input(image(b), "int32")
    divisors = b.random(x.shape, "int32", 2, 9999) * b.rng.choice([-1, 1], x.shape)
    return b.op("INTDIV", [x, b.const(divisors, "int32")])


@case
def narrowing(b):
    source, result = b.pick(("int16", "int8"), ("int32", "int8"), ("int32", "int16"))
    return b.op("CAST", [b.input(image(b), source)], dtype=result)


@case
def extreme_of_any_axis(b):
    x, axis = any_input(b, image(b, 2)), b.integer(1, 3)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return b.op(b.pick("REDUCE_MAX", "REDUCE_MIN"), [x], axis, PROPAGATE, shape=shape)


@case
def argmax_of_any_axis(b):
    """Of few values, so that there are ties, and in half of the cases only negative ones."""
    x, axis = b.input(image(b, 2, 200), b.pick("int8", "int16"), -9, b.pick(-1, 9)), b.integer(1, 3)
    return b.op("ARGMAX", [x], axis, PROPAGATE, shape=np.delete(x.shape, axis), dtype="int32")


@case
def gather(b):
    values, count = any_input(b, (b.integer(1, 3), b.integer(1, 50), b.integer(1, 20))), b.integer(1, 30)
    batch, size, width = values.shape
    return b.op(
        "GATHER", [values, b.input((batch, count), "int32", 0, size - 1)], shape=(batch, count, width)
    )


@case
def scatter(b):
    values = any_input(b, (b.integer(1, 3), b.integer(2, 50), b.integer(1, 20)))
    (batch, size, width), count = values.shape, b.integer(1, values.shape[1])
    indices = b.const([b.rng.permutation(size)[:count] for _ in range(batch)], "int32")
    return b.op("SCATTER", [values, indices, b.input((batch, count, width), values.dtype)])


@case
def resize(b):
    x, axes = narrow_input(b, image(b, 3)), []
    for size in x.shape[1:3]:
        parts, step = b.integer(1, 12), b.integer(1, 12)
        offset = b.integer(-parts, parts - 1)
        count = (size * parts - 1 - offset) // step + 1
        axes.append(((parts, step), offset, (count - 1) * step + offset - (size - 1) * parts, count))
    scales, offsets, borders, counts = zip(*axes, strict=True)
    operands, shape = [x, *map(b.shape, (np.ravel(scales), offsets, borders))], (1, *counts, x.shape[3])
    if b.integer(0, 1):
        return b.op("RESIZE", operands, ts.ResizeMode.NEAREST, shape=shape)
    sums = b.op(
        "RESIZE",
        operands,
        ts.ResizeMode.BILINEAR,
        shape=shape,
        dtype="int32" if x.dtype == "int8" else "int48",
    )
    return b.rescale(sums, x.dtype, 1 / scales[0][0] / scales[1][0])


@case
def chain(b):
    y = convolve(b, b.input(image(b, 3)), b.integer(1, 40), dtype="int32")
    for op in b.rng.choice(["BITWISE_XOR", "BITWISE_OR", "BITWISE_AND"], 3):
        y = b.op("BITWISE_NOT", [b.op(op, [y, b.input(y.shape, "int32")])])
    return y


@case
def if_else(b):
    operands = [b.input((3, 5), "int32", -999, 999) for _ in range(2)]
    graphs = [b.graph(op, operands, lambda *inner, op=op: [b.op(op, inner)]) for op in ("ADD", "SUB")]
    return tuple(b.flow("COND_IF", [flags(b, (1,)), *operands], operands[:1], *graphs))


@case
def loop(b):
    def goes_on(count, total, term):
        return [b.op("GREATER", [count, b.const(0, "int32")], dtype="bool")]

    def step(count, total, term):
        return [
            b.op("SUB", [count, b.const(1, "int32")]),
            b.op("ADD", [total, term]),
            b.op("IDENTITY", [term]),
        ]

    state = [b.input((1,), "int32", 0, 6), *(b.input((3, 5), "int32", -999, 999) for _ in range(2))]
    graphs = b.graph("test", state, goes_on), b.graph("step", state, step)
    return tuple(b.flow("WHILE_LOOP", state, state, *graphs))
