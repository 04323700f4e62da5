"""Seeded faults from tiny to gross, and whether each moves an output by more than rounding.

That is decided from `run` with and without the fault, so none of the check's own arithmetic takes part.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

from hilt.passes import pipeline
from hilt.passes.emit.tosa import fixed_point
from hilt.passes.graph.helpers import is_float, op_name, shape_of
from hilt.passes.graph.provenance import source_of
from support.graphs import run
from support.planted_faults import FLOAT_PASSES, SHAPE, Tampering, network, scale_output

KINDS = ("pass", "rescale", "channel", "part")
INTEGER_ENGINES = ("corstone-300:model", "corstone-300:model int16", "tosa-int", "tosa-int int16")
FLOAT_ROUNDING = {"tosa-fp": 1e-4, "ort": 1e-4, "fp32": 1e-4, "fp16": 1e-2, "bf16": 8e-2}
"""The documented limit of each float engine, relative to a value and to its part's peak."""

CHANNELS = SHAPE[1]


@dataclass
class Subject:
    model: object
    inputs: tuple
    calibration: list
    layers: dict
    parts: list
    """Slices of axis 1. The first is the one that faults go into."""


def subject(rng, is_joined, is_float_engine):
    """A network, alone or with its result joined to far larger values."""
    net = network(int(rng.integers(1 << 30)), int(rng.integers(2, 13)))
    model, parts = net.case.model, [slice(0, CHANNELS)]
    if is_joined:
        # An int8 output that is joined to much larger values is lost without any fault.
        size = 10 ** rng.uniform(1.5, 4) if is_float_engine else rng.uniform(3, 6)
        graph, result = model.graph, model.graph.output[0].name
        graph.initializer.append(numpy_helper.from_array(np.float32(size), "size"))
        graph.node.append(helper.make_node("Mul", ["x", "size"], ["boxes"], "boxes"))
        graph.node.append(helper.make_node("Concat", [result, "boxes"], ["joined"], "join", axis=1))
        graph.output[0].name = "joined"
        graph.output[0].type.tensor_type.ClearField("shape")
        parts.append(slice(CHANNELS, None))
    return Subject(model, net.case.inputs, net.case.calibration, net.layers, parts)


def plant(rng, kind, case, engine, monkeypatch, smallest):
    """Returns the engine to run on. The fault is a gain that differs from 1 by `smallest` to 1."""
    gain = 1 + rng.choice([-1, 1]) * 10 ** rng.uniform(np.log10(smallest), 0)
    is_integer, channel = engine.capabilities.profile == "int", int(rng.integers(CHANNELS))
    places = {"pass": ["pass"], "rescale": ["rescale"]}.get(
        kind, ["pass", "device", "rescale"][: 2 + is_integer]
    )
    place, layer = rng.choice(places), rng.choice(list(case.layers))
    if kind == "part":
        layer = list(case.layers)[-1]
    if place == "pass":
        steps = FLOAT_PASSES if engine.capabilities.format == "tosa" else FLOAT_PASSES[:5]
        steps += ("saturate_masks",) * is_integer
        _in_pass(monkeypatch, rng.choice(steps), layer, gain, channel if kind == "channel" else None)
    elif place == "rescale":
        convolutions = [name for name, op in case.layers.items() if op == "Conv"]
        layer = rng.choice(convolutions) if kind == "channel" else layer
        _in_rescale(monkeypatch, layer, gain, channel if kind == "channel" else None)
    else:
        where = slice(channel, channel + 1) if kind == "channel" else case.parts[0]
        return Tampering(engine, execution=functools.partial(_on_device, where, gain))
    return engine


def is_beyond_rounding(case, healthy, faulty, step, float_rounding):
    """On an integer engine: by more than a step, and a channel by more than quantization moves it anyway."""
    moved = np.abs(faulty.astype(float) - healthy)
    if step:
        noise = healthy - run(case.model, case.inputs)[0]
        rms = [np.sqrt(np.mean(np.square(each), axis=(0, 2, 3))) for each in (moved, noise)]
        return moved.max() > 1.5 * step and (rms[0] > rms[1]).any()
    sizes = [np.abs(healthy[:, part]) + np.abs(healthy[:, part]).max() for part in case.parts]
    # The limit lies around the right value, and the healthy run may be at its other end.
    return any((moved[:, p] > 2 * float_rounding * s).any() for p, s in zip(case.parts, sizes, strict=True))


def _in_pass(monkeypatch, step, layer, gain, channel):
    real = getattr(pipeline, step)

    @functools.wraps(real)
    def faulty(model, *arguments):
        real(model, *arguments)
        own = [
            n for n in model.graph if source_of(n)[0] == layer and op_name(n) not in ("Transpose", "Reshape")
        ]
        node = next(node for node in own if is_float(node.outputs[0]))
        factors = np.float32(gain)
        if channel is not None:
            factors = np.ones(
                [size if size == CHANNELS else 1 for size in shape_of(node.outputs[0])], np.float32
            )
            factors.flat[channel] = gain
        scale_output(node, factors)

    monkeypatch.setattr(pipeline, step, faulty)


def _in_rescale(monkeypatch, layer, gain, channel):
    real = fixed_point.rescale

    def faulty(t, x, factor, dtype, zero_point=0):
        if t._writer.source in (layer, f"{layer}.act") and dtype.itemsize <= 2:
            if channel is None:
                factor = factor * gain
            elif np.size(factor) == CHANNELS:
                factor = factor * np.where(np.arange(CHANNELS) == channel, gain, 1)
        return real(t, x, factor, dtype, zero_point)

    monkeypatch.setattr(fixed_point, "rescale", faulty)


def _on_device(where, gain, program, execution):
    (port,), (output,) = program.outputs, execution.outputs
    real = port.from_device(output)
    real[:, where] *= gain
    return replace(execution, outputs=[port.to_device(real)])
