"""RNN, GRU and LSTM, unrolled over time. Gates and the cell state stay wide."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, constant_of, dtype_of, optional_input, shape_of
from hilt.passes.graph.rewrite import Rule

from ..control_flow import MOST_STEPS

# By name in lower case: the op, and its defaults for the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{op.lower(): (op, {}) for op in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")},
    "affine": ("Affine", {"alpha": 1.0, "beta": 0.0}),
    "elu": ("Elu", {"alpha": 1.0}),
    "hardsigmoid": ("HardSigmoid", {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": ("LeakyRelu", {"alpha": 0.01}),
    "scaledtanh": ("ScaledTanh", {"alpha": 1.0, "beta": 1.0}),
    "thresholdedrelu": ("ThresholdedRelu", {"alpha": 1.0}),
}

Activation = Callable[..., ir.Value]
State = list[ir.Value]
"""The hidden state, and for an LSTM the cell state, each [batch, hidden]."""


def _activate(b: Builder, op: str, parameters: dict[str, float], x: ir.Value, wide: bool = True) -> ir.Value:
    last_op = b.wide if wide else b
    if op == "Affine":
        return last_op("Add", b.wide("Mul", x, parameters["alpha"]), parameters["beta"])
    if op == "ScaledTanh":
        return last_op("Mul", b.wide("Tanh", b.wide("Mul", x, parameters["beta"])), parameters["alpha"])
    return last_op(op, x, **parameters)


def _activations(b: Builder, node: ir.Node, defaults: Sequence[str]) -> Iterator[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    given = {name: iter(attribute(node, f"activation_{name}", ())) for name in ("alpha", "beta")}
    for name in attribute(node, "activations", defaults):
        if name.lower() not in _ACTIVATIONS:
            raise Refused(f"ONNX has no recurrent activation '{name}'")
        op, parameters = _ACTIVATIONS[name.lower()]
        yield partial(_activate, b, op, {key: next(given[key], value) for key, value in parameters.items()})


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Each step takes the input's share of the gates, and the state."""

    b: Builder
    node: ir.Node
    activations: Sequence[Activation]
    weight: ir.Value
    """The recurrent weights, [hidden, gates * hidden]."""

    bias: ir.Value
    peepholes: ir.Value | None

    def gates(self, x: ir.Value, first: int, count: int = 1) -> ir.Value:
        hidden = shape_of(self.weight)[0]
        return self.b.slice(x, -1, first * hidden, (first + count) * hidden)

    def recur(self, h: ir.Value, first: int, count: int) -> ir.Value:
        product = self.b.wide("MatMul", h, self.gates(self.weight, first, count))
        return self.b.wide("Add", product, self.gates(self.bias, first, count))

    def clipped(self, x: ir.Value) -> ir.Value:
        limit = attribute(self.node, "clip")
        return x if limit is None else self.b.wide("Clip", x, -limit, limit)

    def rnn(self, x: ir.Value, h: ir.Value) -> State:
        return [self.activations[0](self.clipped(self.b.wide("Add", x, self.recur(h, 0, 1))), wide=False)]

    def gru(self, x: ir.Value, h: ir.Value) -> State:
        b, (f, g) = self.b, self.activations
        both = f(self.clipped(b.wide("Add", self.gates(x, 0, 2), self.recur(h, 0, 2))))
        update, reset = self.gates(both, 0), self.gates(both, 1)
        if attribute(self.node, "linear_before_reset"):
            recalled = b.wide("Mul", reset, self.recur(h, 2, 1))
        else:
            recalled = self.recur(b("Mul", reset, h), 2, 1)
        candidate = g(self.clipped(b.wide("Add", self.gates(x, 2), recalled)))
        return [b("Add", candidate, b.wide("Mul", update, b.wide("Sub", h, candidate)))]

    def lstm(self, x: ir.Value, h: ir.Value, c: ir.Value) -> State:
        """The gates are in the order input, output, forget, cell."""
        b, (f, g, squash) = self.b, self.activations
        sums = b.wide("Add", x, self.recur(h, 0, 4))

        def gate(index: int, seen: ir.Value) -> ir.Value:
            total = self.gates(sums, index)
            if self.peepholes:
                total = b.wide("Add", total, b.wide("Mul", seen, self.gates(self.peepholes, index)))
            return f(self.clipped(total))

        admit = gate(0, c)
        admitted = b.wide("Mul", admit, g(self.clipped(self.gates(sums, 3))))
        if (known := constant_of(c)) is not None and not known.any():
            c = admitted
        else:
            keep = b.wide("Sub", 1, admit) if attribute(self.node, "input_forget") else gate(2, c)
            c = b.wide("Add", b.wide("Mul", keep, c), admitted)
        return [b("Mul", gate(1, c), squash(c)), c]


# By op: its step, its default activations, and the inputs that hold its initial state.
_KINDS: dict[str, tuple[Callable[..., State], list[str], list[int]]] = {
    "RNN": (_Cell.rnn, ["Tanh"], [5]),
    "GRU": (_Cell.gru, ["Sigmoid", "Tanh"], [5]),
    "LSTM": (_Cell.lstm, ["Sigmoid", "Tanh", "Tanh"], [5, 6]),
}


def _unroll(b: Builder, node: ir.Node, x: ir.Value, w: ir.Value, r: ir.Value, *_: ir.Value | None) -> State:
    step, defaults, state_inputs = _KINDS[node.op_type]
    batch_first = attribute(node, "layout")
    time_first = [1, 0, 2] if batch_first else [0, 1, 2]
    x = b.transpose(x, time_first)
    (steps, batch, _depth), (directions, width, hidden) = shape_of(x), shape_of(r)
    if steps > MOST_STEPS:
        raise Refused(f"it would be unrolled over {steps:,} steps; the limit is {MOST_STEPS:,}")
    activations = list(_activations(b, node, defaults * directions))
    if len(activations) < len(defaults) * directions:
        raise Refused(f"it needs {len(defaults)} activation(s) for each direction")
    biases = optional_input(node, 3) or b.constant(np.zeros((directions, 2 * width)), dtype_of(x))
    zeros = b.constant(np.zeros((directions, batch, hidden)), dtype_of(x))
    initial = [b.transpose(v, time_first) if (v := optional_input(node, i)) else zeros for i in state_inputs]
    peepholes = optional_input(node, 7)

    sequences, finals = [], []
    for index in range(directions):
        bias = _item(b, biases, index)
        cell = _Cell(
            b,
            node,
            activations[index * len(defaults) :][: len(defaults)],
            b.transpose(_item(b, r, index), [1, 0]),
            b.slice(bias, 0, width, 2 * width),
            peepholes and _item(b, peepholes, index),
        )
        products = b.wide("MatMul", x, b.transpose(_item(b, w, index), [1, 0]))
        shares = b.wide("Add", products, b.slice(bias, 0, 0, width))
        times = range(steps)[:: -1 if index or attribute(node, "direction") == "reverse" else 1]
        state, outputs = [_item(b, value, index) for value in initial], {}
        for time in times:
            new = step(cell, _item(b, shares, time), *state)
            outputs[time], state = _within_lengths(b, optional_input(node, 4), time, new, state)
        in_order = b.concat([outputs[time] for time in range(steps)], 0)
        sequences.append(b.reshape(in_order, (steps, 1, batch, hidden)))
        finals.append([b.with_rank(value, 3) for value in state])
    y = b.transpose(b.concat(sequences, 1), [2, 0, 1, 3] if batch_first else [0, 1, 2, 3])
    return [y, *(b.transpose(b.concat(parts, 0), time_first) for parts in zip(*finals, strict=True))]


def _item(b: Builder, x: ir.Value, index: int) -> ir.Value:
    return b.reshape(b.slice(x, 0, index, index + 1), shape_of(x)[1:])


def _within_lengths(
    b: Builder, lengths: ir.Value | None, time: int, new: State, old: State
) -> tuple[ir.Value, State]:
    """A step's output and state. Past the end of a sequence, its output is zero and its state stays."""
    if lengths is None or ((known := constant_of(lengths)) is not None and known.min() > time):
        return new[0], new
    live = b("Greater", b.reshape(lengths, (-1, 1)), time)
    return b("Where", live, new[0], 0), [b("Where", live, *pair) for pair in zip(new, old, strict=True)]


RULES: dict[str, Rule] = dict.fromkeys(_KINDS, _unroll)
