"""Small ONNX graphs written as text, and running them before and after passes."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.frontends.load import load
from hilt.passes.graph.helpers import OPSET
from hilt.passes.graph.host import to_proto
from hilt.passes.pipeline import lower

FP, INT = Capabilities("tosa-fp", "fp"), Capabilities("tosa-int", "int")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model(body, inputs, outputs="y", **constants):
    """`inputs` maps names to example arrays. Constants are arrays, lists of int64, or float32 numbers."""
    header = f'<ir_version: 11, opset_import: ["": {OPSET}, "hilt": 1]>'
    proto = onnx.parser.parse_model(f"{header} graph () => () {{ {body} }}")
    for name, array in inputs.items():
        type_ = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, type_, array.shape))
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, value in constants.items():
        dtype = {list: np.int64, float: np.float32}.get(type(value))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value, dtype), name))
    for node in proto.graph.node:
        node.name = node.name or f"{node.output[0]}_node"
    proto = onnx.shape_inference.infer_shapes(proto)
    for output in proto.graph.output:  # after an op that ONNX cannot infer
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    return proto


def run(proto, inputs):
    """On ONNX Runtime, as written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    feeds = zip(session.get_inputs(), inputs, strict=True)
    return session.run(None, {port.name: array.astype(array.dtype, order="C") for port, array in feeds})


def stages(proto, inputs, capabilities=FP, calibration=None):
    """The graph after each pass, by the pass's name."""
    found = {}

    def keep(name, graph):
        found[name] = to_proto(graph)

    lower(load(proto).import_graph(inputs), inputs, calibration or [inputs], capabilities, keep)
    return found


def checked_stages(proto, inputs):
    """The float stages, each of which must be a valid model that computes what `proto` does."""
    expected, found = run(proto, inputs), stages(proto, inputs)
    for name, stage in found.items():
        onnx.checker.check_model(stage)
        for actual, wanted in zip(run(stage, inputs), expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), name
            peak = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5 * peak, err_msg=name)
    return found


def ops(proto):
    """How often each op occurs, but for the Identity that names each output."""
    return Counter(node.op_type for node in proto.graph.node if node.op_type != "Identity")


def sqnr_db(expected, actual):
    expected, actual = np.asarray(expected, float), np.asarray(actual, float)
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2))
