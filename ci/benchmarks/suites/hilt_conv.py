"""One convolution as a user of hilt tests it. `peer_conv` has the same weights and input."""

import numpy as np
from onnx import numpy_helper, parser

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
conv (float[1, 8, 32, 32] x) => (float[1, 16, 32, 32] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }
"""


def test_conv(hilt):
    random = np.random.default_rng(0)
    weights, x = (random.standard_normal(shape, np.float32) for shape in [(16, 8, 3, 3), (1, 8, 32, 32)])
    model = parser.parse_model(MODEL)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    assert hilt.check(model, x).max_steps == 0
