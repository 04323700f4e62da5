import numpy as np
import onnx
import pytest

from hilt.passes.frontends.load import load
from hilt.passes.graph.host import to_proto
from hilt.passes.transforms.canonicalise import canonicalise
from hilt.passes.transforms.convert_layout import Layout, convert_layout
from hilt.passes.transforms.decompose import decompose
from hilt.passes.transforms.sink_transposes import sink_transposes
from support.graphs import FP, checked_stages, model, normal, ops, run
from support.window_cases import window

GEOMETRY = {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 2], "dilations": [1, 2]}


def converted(proto, x, layouts):
    """The graph in the requested layouts, which must compute what `proto` does."""
    graph = load(proto).import_graph([x])
    canonicalise(graph, [x])
    decompose(graph, FP)
    convert_layout(graph, layouts)
    sink_transposes(graph)
    after = to_proto(graph)
    onnx.checker.check_model(after)
    np.testing.assert_allclose(run(after, [x])[0], run(proto, [x])[0], rtol=1e-4, atol=1e-4, strict=True)
    return after


def layouts_and_weights(proto, op):
    (node,) = (node for node in proto.graph.node if node.op_type == op)
    text = {attribute.name: attribute.s.decode() for attribute in node.attribute}
    (weight,) = (tensor for tensor in proto.graph.initializer if tensor.name == node.input[1])
    return text["data_layout"], text["kernel_layout"], tuple(weight.dims)


@pytest.mark.parametrize(
    ("data", "requested", "kernel"),
    [
        ("NCHW", "default", "IOHW"),
        ("NHWC", "default", "OHWI"),
        ("NHWC", "HWIO", "HWIO"),
        ("NHWC", "HWOI", "HWOI"),
        ("NCHW", "OIHW", "OIHW"),
    ],
)
def test_a_transposed_convolution_takes_any_layout(data, requested, kernel):
    sizes = {"I": 2, "O": 3, "H": 4, "W": 5}
    proto, x = window("ConvTranspose", (1, 2, 7, 6), tuple(sizes.values()), **GEOMETRY)
    after = converted(proto, x, {"ConvTranspose": Layout(data, requested)})
    assert layouts_and_weights(after, "ConvTranspose") == (data, kernel, tuple(map(sizes.get, kernel)))
    assert ops(after)["Transpose"] == (2 if data == "NHWC" else 0)


def test_one_spatial_axis_and_groups():
    proto, x = window("ConvTranspose", (2, 3, 7), (3, 2, 4), strides=[3], group=3)
    after = converted(proto, x, {"ConvTranspose": Layout("NHWC", "HWIO")})
    assert layouts_and_weights(after, "ConvTranspose") == ("NWC", "WIO", (4, 3, 2))


def test_each_op_has_its_own_request():
    x = normal(1, 2, 7, 6)
    body = "a = Conv(x, w) b = Relu(a) y = ConvTranspose<strides=[2, 1]>(b, v)"
    proto = model(body, {"x": x}, w=normal(5, 2, 3, 1), v=normal(5, 3, 2, 4))
    after = converted(proto, x, {"Conv": Layout("NCHW", "OHWI"), "ConvTranspose": Layout("NHWC", "HWIO")})
    assert layouts_and_weights(after, "Conv") == ("NCHW", "OHWI", (5, 3, 1, 2))
    assert layouts_and_weights(after, "ConvTranspose") == ("NHWC", "HWIO", (2, 4, 5, 3))


def test_channels_last_data_goes_to_channels_first_and_the_relu_follows():
    x = normal(1, 7, 6, 2)
    body = "a = Transpose<perm=[0,3,1,2]>(x) b = ConvTranspose(a, w)"
    body += " c = Transpose<perm=[0,2,3,1]>(b) y = Relu(c)"
    after = converted(model(body, {"x": x}, w=normal(2, 3, 4, 5)), x, {"ConvTranspose": Layout("NCHW")})
    order = [node.op_type for node in after.graph.node]
    assert order == ["Transpose", "ConvTranspose", "Clip", "Transpose", "Identity"]


def test_a_chain_through_split_phases_keeps_one_transpose_at_each_end():
    x = normal(1, 2, 7, 6)
    body = "a = ConvTranspose<strides=[2, 3], dilations=[3, 1]>(x, w) b = Relu(a) y = Conv(b, v)"
    proto = model(body, {"x": x}, w=normal(2, 3, 4, 5), v=normal(4, 3, 1, 2))
    final = ops(checked_stages(proto, [x])["sink_transposes"])
    assert (final["Transpose"], final["Conv"], final["ConvTranspose"]) == (2, 7, 0)


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"Relu": Layout()}, "Relu has no layout"),
        ({"ConvTranspose": Layout("default")}, "must be NHWC or NCHW"),
        ({"ConvTranspose": Layout("NHWC", "HWII")}, "an order of OIHW"),
    ],
)
def test_bad_requests(layouts, message):
    with pytest.raises(ValueError, match=message):
        converted(*window("ConvTranspose", (1, 2, 7, 6), (2, 3, 4, 5)), layouts)
