"""The known-answer check: a small convolution, whose result NumPy gives."""

from functools import cache

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.program import Segment
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource
from hilt.passes.pipeline import lower
from hilt.targets.engine import Engine, Execution
from hilt.targets.errors import DeviceError

_INPUT = (np.arange(60, dtype=np.float32).reshape(1, 3, 4, 5) * 7 % 17 - 8) / 8
_WEIGHT = np.array([[1, -0.5, 0.25], [-0.25, 0.75, 1]], np.float32)
_ANSWER = np.einsum("oc,nchw->nohw", _WEIGHT, _INPUT)
_ALLOWED = 0.05
"""About four steps of an int8 output."""


def prepare_check(engine: Engine) -> None:
    if engine.runs_lowered:
        engine.prepare(_segment(engine.capabilities))


def check_health(engine: Engine) -> Execution:
    """Raise a DeviceError unless it gives the answer. Its device is restarted if it needs that."""
    if not engine.runs_lowered:
        engine.probe()
        return Execution([])
    segment = _segment(engine.capabilities)
    execution = engine.run(segment, [segment.inputs[0].to_device(_INPUT)])
    answer = segment.outputs[0].from_device(execution.outputs[0])
    if answer.shape != _ANSWER.shape or not np.allclose(answer, _ANSWER, rtol=0, atol=_ALLOWED):
        raise DeviceError("it gives a wrong result for a known convolution")
    return execution


@cache
def _segment(capabilities: Capabilities) -> Segment:
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "weight"], ["y"])],
        "health",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, _INPUT.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, _ANSWER.shape)],
        [numpy_helper.from_array(_WEIGHT[:, :, None, None], "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    source = load(model)
    assert isinstance(source, GraphSource)
    return lower(source.import_graph([_INPUT]), [_INPUT], [[_INPUT]], capabilities)
