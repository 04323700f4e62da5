"""Random TOSA graphs, one family per function. Each takes a seeded Builder and returns the outputs."""

import numpy as np
from tosa_tools import tosa_serializer as ts

from support.tosa_builder import PROPAGATE

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def image(b, least=1, deepest=40):
    return (1, b.integer(least, least + 9), b.integer(least, least + 9), b.integer(1, deepest))


def zero_point(b, dtype):
    return b.integer(-128, 127) if dtype == "int8" else 0


def requantize(b, x, magnitude, dtype=None, per_channel=None):
    """Rescale values of about `magnitude` so that they fill the output type."""
    dtype = dtype or b.pick("int8", "int16")
    per_channel = b.pick(False, True) if per_channel is None else per_channel
    span = min(np.iinfo(dtype).max, 1 << 20)
    scales = b.rng.uniform(0.2, 1.2, x.shape[-1] if per_channel else None) * span / magnitude
    output_zero = b.integer(-40, 40) if dtype == "int8" else 0
    return b.rescale(x, dtype, scales, (0, output_zero), double=b.pick(False, True))


def slide(b, size, span, stride, padded=True):
    """Padding before and after, for which the kernel fits the input exactly, and the output size."""
    choices = [
        (before, after)
        for before in range(span if padded else 1)
        for after in range(span if padded else 1)
        if size + before + after >= span and (size + before + after - span) % stride == 0
    ]
    before, after = b.pick(*choices) if choices else (None, None)
    return None if before is None else (before, after, (size + before + after - span) // stride + 1)


def geometry(b, shape, largest_kernel, dilations=(1,), padded=True):
    """Kernel, stride, dilation, padding and output size."""
    axes = []
    for size in shape[1:3]:
        fit = None
        while not fit:
            kernel, stride, dilation = b.integer(1, largest_kernel), b.integer(1, 3), b.pick(*dilations)
            fit = slide(b, size, (kernel - 1) * dilation + 1, stride, padded)
        axes.append((kernel, stride, dilation, *fit))
    kernel, stride, dilation, before, after, size = zip(*axes, strict=True)
    return kernel, stride, dilation, (before[0], after[0], before[1], after[1]), size


def weighted(b, op, x, weights_shape, taps, attributes, shape, dtype=None):
    wide = x.dtype == "int16"
    accumulator = "int48" if wide else "int32"
    magnitude = (20_000 if wide else 150) * 100 * taps**0.5
    operands = [
        x,
        b.const(b.random(weights_shape, "int8", -127), "int8"),
        b.const(b.random(shape[-1], "int64", -int(magnitude) // 4, int(magnitude) // 4), accumulator),
        b.const(zero_point(b, x.dtype), x.dtype),
        b.const(0, "int8"),
    ]
    acc_type = getattr(ts.DType, accumulator.upper())
    sums = b.op(op, operands, *attributes, False, acc_type, shape=shape, dtype=accumulator)
    return sums if dtype == accumulator else requantize(b, sums, magnitude, dtype)


def convolve(b, x, channels, largest_kernel=3, dtype=None):
    kernel, stride, dilation, pad, size = geometry(b, x.shape, largest_kernel, (1, 1, 2))
    weights = (channels, *kernel, x.shape[3])
    shape = (1, *size, channels)
    return weighted(b, "CONV2D", x, weights, np.prod(weights[1:]), (pad, stride, dilation), shape, dtype)


def convolve_depthwise(b, x, largest_kernel=3, multiplier=1, dtype=None):
    kernel, stride, dilation, pad, size = geometry(b, x.shape, largest_kernel, (1, 1, 2))
    weights = (*kernel, x.shape[3], multiplier)
    shape = (1, *size, x.shape[3] * multiplier)
    return weighted(b, "DEPTHWISE_CONV2D", x, weights, np.prod(kernel), (pad, stride, dilation), shape, dtype)


def average(b, x, largest_kernel, padded):
    kernel, stride, _, pad, size = geometry(b, x.shape, largest_kernel, padded=padded)
    zeros = [b.const(zero_point(b, x.dtype) // 4, x.dtype) for _ in range(2)]
    return b.op("AVG_POOL2D", [x, *zeros], kernel, stride, pad, ts.DType.INT32, shape=(1, *size, x.shape[3]))


def look_up(b, x):
    if x.dtype == "int8":
        return b.op("TABLE", [x, b.const(b.random(256, "int8"), "int8")])
    return b.op("TABLE", [x, b.const(b.random(513, "int16", -16000, 16000), "int16")], dtype="int32")


def narrow_input(b, shape):
    return b.input(shape, b.pick("int8", "int8", "int16"))


def any_input(b, shape):
    return b.input(shape, b.pick("int8", "int16", "int32"))


def operand_shapes(b):
    shape = image(b)
    pair = [shape, tuple(b.pick(size, size, 1) for size in shape)]
    return shape, b.pick(pair, pair[::-1])


@case
def conv2d(b):
    return convolve(b, narrow_input(b, image(b, 3, 70)), b.integer(1, 70))


@case
def conv2d_large_kernel(b):
    return convolve(b, narrow_input(b, image(b, 10, 12)), b.integer(1, 12), largest_kernel=12)


@case
def conv2d_to_int32(b):
    return convolve(b, narrow_input(b, image(b, 3)), b.integer(1, 20), dtype="int32")


@case
def depthwise(b):
    return convolve_depthwise(b, narrow_input(b, image(b, 6, 70)), b.pick(3, 11))


@case
def depthwise_multiplier(b):
    return convolve_depthwise(b, narrow_input(b, image(b, 3, 4)), multiplier=b.integer(2, 5))


@case
def transpose_conv2d(b):
    x, channels, stride = b.input(image(b, 2, 20)), b.integer(1, 20), b.pick(1, 2, 2)
    kernel = (b.integer(2, 4), b.integer(2, 4))
    pad = [b.integer(-(size // 2), most) for size in kernel for most in (0, 1)]
    size = [(x.shape[1 + i] - 1) * stride + kernel[i] + pad[2 * i] + pad[2 * i + 1] for i in range(2)]
    weights = (channels, *kernel, x.shape[3])
    attributes = (pad, (stride, stride))
    return weighted(b, "TRANSPOSE_CONV2D", x, weights, np.prod(weights[1:]), attributes, (1, *size, channels))


@case
def matmul(b, per_channel=None):
    batch, rows, inner, columns = b.integer(1, 3), b.integer(1, 9), b.integer(1, 40), b.integer(1, 7)
    operands = [b.input((batch, rows, inner)), b.input((batch, inner, columns))]
    zeros = [b.const(zero_point(b, "int8"), "int8") for _ in range(2)]
    sums = b.op("MATMUL", [*operands, *zeros], shape=(batch, rows, columns), dtype="int32")
    return requantize(b, sums, 15000 * inner, per_channel=per_channel) if b.integer(0, 2) else sums


@case
def average_pool(b):
    return average(b, narrow_input(b, image(b, 5)), 12, padded=False)


@case
def padded_average_pool(b):
    return average(b, narrow_input(b, image(b, 3)), 8, padded=True)


@case
def max_pool(b):
    x = narrow_input(b, image(b, 3))
    kernel, stride, _, pad, size = geometry(b, x.shape, b.pick(3, 10))
    return b.op("MAX_POOL2D", [x], kernel, stride, pad, PROPAGATE, shape=(1, *size, x.shape[3]))


@case
def rescale(b):
    source, result = (b.pick("int8", "int16", "int32") for _ in range(2))
    bound = min(np.iinfo(source).max, 1 << b.integer(10, 29))
    x = b.input(image(b), source, -bound, bound)
    channels = b.pick(None, x.shape[-1])
    scales = b.rng.uniform(0.1, 1.5, channels) * min(np.iinfo(result).max, 1 << 24) / bound
    zeros = zero_point(b, source), zero_point(b, result)
    return b.rescale(x, result, scales, zeros, double=b.pick(False, True))


@case
def rescale_unsigned(b):
    unsigned, other = b.pick(("int8", "int8"), ("int8", "int16"), ("int16", "int16"))
    zero = b.integer(0, 255) if unsigned == "int8" else b.pick(0, 32768)
    factor = b.rng.uniform(0.3, 1.2)
    if b.pick(False, True):
        return b.rescale(b.input(image(b), unsigned), other, factor, (zero, 0), unsigned=(True, False))
    return b.rescale(b.input(image(b), other), unsigned, factor, (0, zero), unsigned=(False, True))


@case
def int32_arithmetic(b):
    shape, shapes = operand_shapes(b)
    operands = [b.input(each, "int32", -(1 << 30), (1 << 30) - 1) for each in shapes]
    op = b.pick("ADD", "SUB", "MINIMUM", "MAXIMUM")
    return b.op(op, operands, *([PROPAGATE] if op.endswith("MUM") else []), shape=shape)


@case
def constant_operand(b):
    x = b.input(image(b), "int32", -(1 << 30), (1 << 30) - 1)
    operands = [x, b.const(b.random((1, 1, 1, b.pick(1, x.shape[3])), "int32", -99999, 99999), "int32")]
    return b.op("SUB", b.pick(operands, operands[::-1]), shape=x.shape)


@case
def quantized_add(b):
    """As TFLite defines it, which Vela fuses into one operation that scales its operands."""
    shape, shapes = operand_shapes(b)
    dtype, double = b.pick("int8", "int16"), b.pick(False, True)
    top = 2.0 ** (19 if dtype == "int8" else 14)
    factors = b.rng.permutation([top, top * b.pick(1, *b.rng.uniform(0.01, 1, 3))])
    operands = [
        b.rescale(b.input(each, dtype), "int32", factor, (zero_point(b, dtype), 0))
        for each, factor in zip(shapes, factors, strict=True)
    ]
    total = b.op(b.pick("ADD", "SUB"), operands, shape=shape)
    return b.rescale(total, dtype, b.rng.uniform(0.3, 0.8) / top, (0, zero_point(b, dtype) // 4), double)


@case
def quantized_mul(b):
    shape, shapes = operand_shapes(b)
    dtype = b.pick("int8", "int16")
    operands = [b.rescale(b.input(each, dtype), "int32", 1.0, (zero_point(b, dtype), 0)) for each in shapes]
    product = b.op("MUL", [*operands, b.const(0, "int8")], shape=shape)
    return requantize(b, product, np.iinfo(dtype).max ** 2, dtype, per_channel=False)


@case
def mul(b):
    shape, shapes = operand_shapes(b)
    dtype = b.pick("int8", "int16", "int32", "int32")
    shift = b.integer(0, 31) if dtype == "int32" else 0
    bound = min(np.iinfo(dtype).max, 1 << (30 + shift) // 2)
    operands = [b.input(each, dtype, -bound, bound) for each in shapes]
    return b.op("MUL", [*operands, b.const(shift, "int8")], shape=shape, dtype="int32")


@case
def unary(b):
    op = b.pick("ABS", "CLZ", "NEGATE")
    x = b.input(image(b), b.pick("int8", "int16", "int32") if op == "NEGATE" else "int32")
    b.arrays[0] >>= b.random(x.shape, x.dtype, 1 if op != "CLZ" else 0, 8 * b.arrays[0].itemsize - 1)
    zeros = [b.const(zero_point(b, x.dtype), x.dtype) for _ in range(2)] if op == "NEGATE" else []
    return b.op(op, [x, *zeros])


@case
def shifts(b):
    shape, shapes = operand_shapes(b)
    operands = [b.input(shapes[0], "int32"), b.input(shapes[1], "int32", 0, 31)]
    if b.pick(False, True):
        return b.op("LOGICAL_LEFT_SHIFT", operands, shape=shape)
    return b.op("ARITHMETIC_RIGHT_SHIFT", operands, True, shape=shape)


@case
def reduce_sum(b):
    x, axis = b.input(image(b, 2), "int32", -(1 << 24), 1 << 24), b.integer(1, 3)
    sums = b.op("REDUCE_SUM", [x], axis, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return requantize(b, sums, 1 << 27) if b.pick(False, True) else sums


@case
def quantized_sum(b):
    x, axis = narrow_input(b, image(b, 2)), b.integer(1, 3)
    wide = b.rescale(x, "int32", 1.0, (zero_point(b, x.dtype), 0))
    sums = b.op("REDUCE_SUM", [wide], axis, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return requantize(b, sums, np.iinfo(x.dtype).max * x.shape[axis], per_channel=False)


@case
def reduce_extreme(b):
    x, axis = narrow_input(b, image(b, 2)), b.integer(1, 3)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return b.op(b.pick("REDUCE_MAX", "REDUCE_MIN"), [x], axis, PROPAGATE, shape=shape)


@case
def argmax(b):
    x = b.input(image(b, 2))
    return b.op("ARGMAX", [x], 3, PROPAGATE, shape=x.shape[:3], dtype="int32")


@case
def table(b):
    return look_up(b, b.input(image(b, 3), b.pick("int8", "int16")))


@case
def table_to_int16(b):
    return b.rescale(look_up(b, b.input(image(b, 3), "int16")), "int16", 2.0**-7)


@case
def many_tables(b):
    x = b.input(image(b, 3))
    for _ in range(11):
        x = look_up(b, b.clamp(x, -120, 125))
    return x


@case
def clamp(b):
    x = narrow_input(b, image(b))
    return b.clamp(x, *sorted(b.random(2, x.dtype)))


@case
def cast(b):
    source, result = b.pick(("int8", "int16"), ("int8", "int32"), ("int16", "int32"))
    return b.op("CAST", [b.input(image(b), source)], dtype=result)


@case
def concat(b):
    x, axis = any_input(b, image(b)), b.integer(0, 3)
    sizes = [x.shape[axis], b.integer(1, 5), b.integer(1, 19)]
    parts = [x, *(b.input((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes[1:])]
    return b.op("CONCAT", parts, axis, shape=(*x.shape[:axis], sum(sizes), *x.shape[axis + 1 :]))


@case
def pad(b):
    x, amounts = any_input(b, image(b)), b.random((4, 2), "int64", 0, 2)
    operands = [x, b.shape(amounts.ravel()), b.const(b.random(1, x.dtype), x.dtype)]
    return b.op("PAD", operands, shape=x.shape + amounts.sum(axis=1))


@case
def slicing(b):
    x = any_input(b, image(b, 3))
    start = [b.integer(0, size - 1) for size in x.shape]
    shape = [b.integer(1, size - first) for size, first in zip(x.shape, start, strict=True)]
    return b.op("SLICE", [x, b.shape(start), b.shape(shape)], shape=shape)


@case
def tile(b):
    x, multiples = any_input(b, image(b, deepest=9)), b.random(4, "int64", 1, 3)
    return b.op("TILE", [x, b.shape(multiples)], shape=x.shape * multiples)


@case
def reverse(b):
    return b.op("REVERSE", [narrow_input(b, image(b, 2))], b.integer(1, 2))


@case
def reshape(b):
    x = any_input(b, image(b))
    return b.reshape(x, b.pick(x.shape[::-1], (np.prod(x.shape),)))


@case
def transpose(b):
    x = any_input(b, b.rng.permutation([2, 3, 5, 19])[: b.integer(2, 4)])
    order = b.rng.permutation(len(x.shape)).tolist()
    return b.op("TRANSPOSE", [x], order, shape=[x.shape[axis] for axis in order])


@case
def resize_nearest(b):
    x, factor = b.input(image(b, 2)), b.pick(2, 4)
    operands = [x, b.shape([2 * factor, 2] * 2), b.shape([1 - factor] * 2), b.shape([factor - 1] * 2)]
    shape = (1, x.shape[1] * factor, x.shape[2] * factor, x.shape[3])
    return b.op("RESIZE", operands, ts.ResizeMode.NEAREST, shape=shape)


@case
def network(b):
    """Maps between layers take the brick layout, and weights arrive by DMA."""
    x = narrow_input(b, image(b, 14, 9))
    x = convolve(b, x, b.integer(10, 50), dtype=x.dtype)
    x = convolve_depthwise(b, b.clamp(x, -100, np.iinfo(x.dtype).max), dtype=x.dtype)
    side = average(b, x, 3, padded=True)
    return side, look_up(b, convolve(b, x, b.integer(10, 50), dtype=x.dtype))


def large_network(b):
    """Too large for a small SRAM, so Vela runs its layers in stripes over rolling buffers."""
    x = b.input((1, 90, 100, 3))
    for channels, kernel in ((64, 1), (64, 3), (4, 3)):
        weights, shape = (channels, kernel, kernel, x.shape[3]), (*x.shape[:3], channels)
        attributes = ((kernel // 2,) * 4, (1, 1), (1, 1))
        x = weighted(b, "CONV2D", x, weights, np.prod(weights[1:]), attributes, shape, "int8")
    return x
