"""Models that ONNX Runtime's quantizer wrote keep their scales."""

import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

from hilt.harness import connect
from support.graphs import INT, model, normal, stages

X = normal(1, 3, 9, 7)
BODY = """
    c = Conv<pads=[1,1,1,1]>(x, w, b)
    r = Relu(c)
    d = Conv<group=4>(r, w2)
    a = Add(d, r)
    p = MaxPool<kernel_shape=[2,2]>(a)
    f = Flatten(p)
    y = Gemm<transB=1>(f, w3, b3)
"""
WEIGHTS = {
    "w": normal(4, 3, 3, 3),
    "b": normal(4),
    "w2": normal(4, 1, 1, 1),
    "w3": normal(20, 192),
    "b3": normal(20),
}
FORMS = {
    "int8": {},
    "per_channel": {"per_channel": True},
    "seven_bit_weights": {"per_channel": True, "reduce_range": True},
    "uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "int16": {"activation_type": QuantType.QInt16, "extra_options": {"ActivationSymmetric": True}},
    "operators": {"activation_type": QuantType.QUInt8, "quant_format": QuantFormat.QOperator},
}


class Reader(CalibrationDataReader):
    def __init__(self):
        self.samples = iter([{"x": X}])

    def get_next(self):
        return next(self.samples, None)


@pytest.fixture(params=FORMS)
def quantized(request, tmp_path):
    quantize_static(model(BODY, {"x": X}, **WEIGHTS), tmp_path / "q.onnx", Reader(), **FORMS[request.param])
    return onnx.load(tmp_path / "q.onnx")


def scales(proto, op):
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    return {
        float(s) for node in proto.graph.node if node.op_type == op for s in constants[node.input[1]].flat
    }


def test_no_activation_gets_a_scale_of_hilts_own(quantized):
    given = {
        float(s)
        for t in quantized.graph.initializer
        if "scale" in t.name
        for s in onnx.numpy_helper.to_array(t).flat
    }
    stage = stages(quantized, [X], INT, calibration=[[10 * X]])["quantize"]
    assert scales(stage, "QuantizeLinear") <= given
    for tensor in quantized.graph.initializer:
        if tensor.name in ("w_scale", "w2_scale", "w3_scale"):
            assert set(onnx.numpy_helper.to_array(tensor).reshape(-1).tolist()) <= scales(
                stage, "DequantizeLinear"
            )


@pytest.mark.parametrize("name", ["tosa-int", "corstone-300:model"])
def test_the_device_gives_the_models_own_integers(quantized, name):
    with connect(name) as target:
        result = target.check(quantized, X)
    # Rounding to int8 even once more would leave about 40 dB.
    assert result.sqnr_db > 50
