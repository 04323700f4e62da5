"""Sequence layers, unrolled. ONNX's LSTM has neither TFLite's clipping of the cell nor its projection."""

from collections.abc import Callable

from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType as Activation

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import shape_of

from .ops_control import MAX_ITERATIONS
from .ops_layers import dense
from .table import Call, Value, maps

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)


def _activate(b: Call, x: Value) -> Value:
    return b("Tanh", x) if b.options["FusedActivationFunction"] == Activation.TANH else b.activate(x)


def _clip(b: Call, x: Value, limit: float) -> Value:
    return b("Clip", x, -limit, limit) if limit > 0 else x


def _unroll(b: Call, x: Value, step: Callable[[Value], Value]) -> Value:
    axis = 0 if b.options["TimeMajor"] else 1
    if (steps := shape_of(x)[axis]) > MAX_ITERATIONS:
        raise Refused(f"it would be unrolled over {steps:,} steps, and the limit is {MAX_ITERATIONS:,}")
    rows = (b("Squeeze", b.slice(x, axis, time, time + 1), [axis]) for time in range(steps))
    return b.concat([b("Unsqueeze", step(row), [axis]) for row in rows], axis)


@maps("UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(b: Call, x: Value, weights: Value, recurrent: Value, bias: Value, hidden: Value) -> Value:
    def step(row: Value) -> Value:
        nonlocal hidden
        hidden = _activate(b, b("Add", dense(b, row, weights, bias), dense(b, hidden, recurrent)))
        return hidden

    return _unroll(b, x, step)


@maps("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(b: Call, x: Value, *operands: Value) -> Value:
    weights, recurrent, biases = operands[0:4], operands[4:8], operands[11:15]
    peepholes = dict(zip((_INPUT, _FORGET, _OUTPUT), operands[8:11], strict=True))
    projection, projection_bias, hidden, cell = operands[15:19]
    if any(operands[19:]) or b.options["DiagonalRecurrentTensors"]:
        raise Refused("hilt does not import an LSTM with layer normalization or diagonal recurrent weights")

    def gate(number: int, row: Value) -> Value:
        total = b("Add", dense(b, row, weights[number], biases[number]), dense(b, hidden, recurrent[number]))
        if peephole := peepholes.get(number):
            total = b("Add", total, b("Mul", cell, peephole))
        return _activate(b, total) if number == _CELL else b("Sigmoid", total)

    def step(row: Value) -> Value:
        nonlocal hidden, cell
        forget = gate(_FORGET, row)
        admit = gate(_INPUT, row) if weights[_INPUT] else b("Sub", 1, forget)
        cell = b("Add", b("Mul", forget, cell), b("Mul", admit, gate(_CELL, row)))
        cell = _clip(b, cell, b.options["CellClip"])
        hidden = b("Mul", gate(_OUTPUT, row), _activate(b, cell))
        if projection:
            hidden = _clip(b, dense(b, hidden, projection, projection_bias), b.options["ProjClip"])
        return hidden

    batch = shape_of(x)[1 if b.options["TimeMajor"] else 0]
    hidden, cell = (b("Expand", b.slice(state, 0, 0, 1), [batch, 1]) for state in (hidden, cell))
    return _unroll(b, x, step)
