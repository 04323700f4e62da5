"""Builds small TOSA 1.0 programs straight with Arm's serializer, so that no pass of ours is involved."""

from dataclasses import dataclass

import numpy as np
from tosa_tools import tosa_serializer as ts

from hilt.passes.base.program import Port, Segment

PROPAGATE = ts.NanPropagationMode.PROPAGATE


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str
    """A NumPy name, or "int48"."""


class Builder:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.arrays = []
        self._inputs = []
        self._count = 0
        self._serializer = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self._block = self._serializer.currRegion.currBasicBlock

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def random(self, shape, dtype, low=None, high=None):
        limits = np.iinfo(dtype)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True)).astype(dtype)

    def input(self, shape, dtype="int8", low=None, high=None):
        """A new input, with random values for it in `arrays`."""
        value = self._tensor("input", shape, dtype)
        self._block.addInput(value.name)
        self._inputs.append(value)
        self.arrays.append(self.random(shape, dtype, low, high))
        return value

    def const(self, values, dtype):
        array = np.atleast_1d(np.asarray(values).astype("int64" if dtype == "int48" else dtype))
        value = self._tensor("const", array.shape, dtype, array)
        self._operator("CONST", [], value)
        return value

    def shape(self, values):
        self._count += 1
        value = Value(f"shape#{self._count}", (len(values),), "shape")
        self._block.addShape(value.name, len(values), np.array(values, np.int64))
        self._operator("CONST_SHAPE", [], value)
        return value

    def op(self, op, inputs, *attributes, shape=None, dtype=None, node=None):
        """An operator, whose output is like its first input unless told otherwise."""
        shape = inputs[0].shape if shape is None else shape
        value = self._tensor(node or op.lower(), shape, dtype or inputs[0].dtype)
        self._operator(op, inputs, value, *attributes)
        return value

    def rescale(self, x, dtype, scales, zero_points=(0, 0), double=False, unsigned=(False, False)):
        """`scales` is one real factor, or one per channel."""
        bits = 15 if x.dtype == "int48" else 31
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [
            x,
            self.const(fractions * 2**bits, f"int{bits + 1}"),
            self.const(bits - exponents, "int8"),
            self.const(zero_points[0], x.dtype),
            self.const(zero_points[1], dtype),
        ]
        mode = ts.RoundingMode.DOUBLE_ROUND if double and bits == 31 else ts.RoundingMode.SINGLE_ROUND
        return self.op("RESCALE", operands, bits == 31, mode, np.ndim(scales) > 0, *unsigned, dtype=dtype)

    def clamp(self, x, low, high):
        limits = (list(np.array(limit, x.dtype).tobytes()) for limit in (low, high))
        return self.op("CLAMP", [x], *limits, PROPAGATE)

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, self.shape(shape)], shape=shape)

    def graph(self, name, like, body):
        """A nested graph with inputs `like` these. `body` takes them and returns its outputs."""
        outer, region = self._block, self._serializer.currRegion
        self._serializer.startRegion(name)
        self._serializer.addBasicBlock(name)
        self._block = self._serializer.currRegion.currBasicBlock
        inputs = [self._tensor("inner", x.shape, x.dtype) for x in like]
        for x in inputs:
            self._block.addInput(x.name)
        for y in body(*inputs):
            self._block.addOutput(y.name)
        self._block, self._serializer.currRegion = outer, region
        return name

    def flow(self, op, inputs, like, *graphs):
        """A COND_IF or a WHILE_LOOP, with outputs `like` these."""
        outputs = [self._tensor(op.lower(), x.shape, x.dtype) for x in like]
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(getattr(ts.Op, op), *graphs)
        self._block.addOperator(
            getattr(ts.Op, op), [x.name for x in inputs], [y.name for y in outputs], attribute
        )
        return outputs

    def segment(self, *outputs):
        for output in outputs:
            self._block.addOutput(output.name)
        return Segment("tosa", bytes(self._serializer.serialize()), _ports(self._inputs), _ports(outputs))

    def _tensor(self, node, shape, dtype, data=None):
        self._count += 1
        value = Value(f"{node}#{self._count}", tuple(int(size) for size in shape), dtype)
        self._block.addTensor(value.name, value.shape, getattr(ts.DType, dtype.upper()), data)
        return value

    def _operator(self, op, inputs, output, *arguments):
        attribute = ts.TosaSerializerAttribute()
        wanted = f"{op.replace('_', '')}attribute".lower()
        getattr(attribute, next(name for name in dir(attribute) if name.lower() == wanted))(*arguments)
        self._block.addOperator(getattr(ts.Op, op), [x.name for x in inputs], [output.name], attribute)


def _ports(values):
    return tuple(
        Port(value.name, position, value.shape, np.dtype(value.dtype), np.dtype(value.dtype))
        for position, value in enumerate(values)
    )
