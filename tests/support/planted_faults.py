"""Seeded networks of any depth, and faults to plant in one of their layers."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from hilt.fixtures.zoo.graph import Graph
from hilt.passes import pipeline
from hilt.passes.emit.tosa import fixed_point
from hilt.passes.frontends.tosa.file import TosaFile
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import constant_of, is_float, op_name
from hilt.passes.graph.provenance import source_of
from hilt.targets.engine import Engine

SHAPE = (1, 8, 6, 5)
FLOAT_PASSES = (
    "canonicalise",
    "fuse_rms_norm",
    "decompose",
    "fold_affine",
    "fold_padding",
    "convert_layout",
    "sink_transposes",
)


@dataclass
class Network:
    case: object
    layers: dict
    """The operator of each layer, by name. An activation that follows a convolution is part of it."""

    def named(self, *ops):
        return [name for name, op in self.layers.items() if op in ops]


def network(seed, depth):
    """Plain, depthwise, gated and residual blocks, until there are `depth` layers."""
    rng, graph, layers = np.random.default_rng(seed), Graph(f"deep{seed}"), {}
    channels = SHAPE[1]

    def add(op, *operands, **attributes):
        name = f"features.{len(layers)}"
        layers[name] = op
        return graph.add(op, name, *operands, **attributes)

    def conv(x, kernel, group=1, bias=0):
        """Near a rotation, so that neither signal nor noise dies out or blows up."""
        weight = rng.normal(0, 0.08 / kernel, (channels, channels // group, kernel, kernel))
        centre = (
            np.linalg.qr(rng.normal(size=(channels, channels)))[0] if group == 1 else np.ones((channels, 1))
        )
        weight[:, :, kernel // 2, kernel // 2] += centre
        return add("Conv", x, weight, rng.normal(bias, 0.05, channels), group=group, pads=[kernel // 2] * 4)

    x = "x"
    while len(layers) < depth:
        room = depth - len(layers)
        match rng.choice(["plain", "depthwise", "clipped", "residual", "gated"][: 5 if room > 2 else 3]):
            case "plain":
                x = conv(x, rng.choice([1, 3]))
            case "depthwise":
                x = conv(x, 3, group=channels)
            case "clipped":
                y = conv(x, 1)
                x = graph.add("Clip", f"{y}.act", y, np.array(-2.5), np.array(2.5))
            case "residual":
                x = add("Add", x, add("Tanh", conv(x, 3)))
            case "gated":
                x = add("Mul", add("Sigmoid", conv(x, 1, bias=1.5)), x)
    samples = [(rng.standard_normal(SHAPE, np.float32),) for _ in range(4)]
    return Network(graph.case(["x"], [x], [*samples, samples[0]]), layers)


def scale_output(node, factor=-0.5):
    """Put a wrong multiplication behind `node`, under its name."""
    value, readers = node.outputs[0], list(node.outputs[0].uses())
    builder = Builder(next(iter(node.graph[node.graph.index(node) + 1 :])))
    builder.source = source_of(node)
    scaled = builder("Mul", value, factor)
    for reader, index in readers:
        reader.replace_input_with(index, scaled)


def plant_in_pass(monkeypatch, step, layer, how="auto"):
    """After the pass, the layer has its filters in the wrong order, or its result is scaled."""
    real = getattr(pipeline, step)

    @functools.wraps(real)
    def faulty(model, *arguments):
        real(model, *arguments)
        nodes = [
            n for n in model.graph if source_of(n)[0] == layer and op_name(n) not in ("Transpose", "Reshape")
        ]
        node = next(node for node in nodes if is_float(node.outputs[0]))
        if how == "drop":
            node.outputs[0].replace_all_uses_with(node.inputs[0])
            model.graph.remove(node, safe=True)
        elif node.op_type == "Conv":
            node.inputs[1].const_value = ir.tensor(
                -constant_of(node.inputs[1])[::-1], name=node.inputs[1].name
            )
        else:
            scale_output(node)

    monkeypatch.setattr(pipeline, step, faulty)


def plant_wrong_rescale(monkeypatch, layer, factor=0.25):
    real = fixed_point.rescale

    def faulty(t, x, scale, dtype, zero_point=0):
        is_hit = t._writer.source == layer and dtype == np.int8
        return real(t, x, scale * factor if is_hit else scale, dtype, zero_point)

    monkeypatch.setattr(fixed_point, "rescale", faulty)


def corrupted(data, layer):
    """The TOSA file with other weights, or another table, in that layer."""
    file = TosaFile(data)
    for operator in file.operators:
        if operator.op in ("CONV2D", "DEPTHWISE_CONV2D", "TABLE") and operator.outputs[0].startswith(
            f"{layer}#"
        ):
            right = bytes(file._block.getTensorByName(operator.inputs[1]).data)
            name = operator.inputs[1].encode() + b"\0"
            # Equal tables may serve several layers; a tensor's data lies next to its name.
            places = (
                [i for i in range(len(data)) if data.startswith(right, i)] if data.count(right) > 1 else []
            )
            at = min(places, key=lambda i: _distance(data, name, i)) if places else data.index(right)
            data = data[:at] + right[::-1] + data[at + len(right) :]
    return data


def _distance(data, name, place):
    before, after = data.rfind(name, 0, place), data.find(name, place)
    return min(abs(found - place) for found in (before, after) if found >= 0)


class Tampering(Engine):
    """An engine that changes each program before it runs, or each execution after."""

    def __init__(self, engine, program=None, execution=None, witness=None):
        self._engine, self._program, self._execution, self._witness = engine, program, execution, witness
        self.name, self.description, self.capabilities = engine.name, engine.description, engine.capabilities
        self.runs, self.spec = 0, engine.spec

    def run(self, program, inputs):
        self.runs += 1
        changed = replace(program, data=self._program(program.data)) if self._program else program
        execution = self._engine.run(changed, inputs)
        return self._execution(program, execution) if self._execution else execution

    def witness(self):
        return self._witness


def noisy_link(seed, share=0.5):
    """For `Tampering`: garbles one byte in the first answer, and in this share of the later ones."""
    rng, answers = np.random.default_rng(seed), []

    def garble(program, execution):
        answers.append(program)
        if len(answers) > 1 and rng.random() > share:
            return execution
        first = execution.outputs[0].copy()
        first.view(np.uint8).flat[rng.integers(first.nbytes)] ^= 1 << int(rng.integers(8))
        return replace(execution, outputs=[first, *execution.outputs[1:]])

    return garble
