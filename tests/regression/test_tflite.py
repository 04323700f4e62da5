"""Published TFLite models, from the folder that HILT_TEST_DATA names. They need the `tflite` extra."""

import numpy as np
import pytest

from support.tflite_inputs import FLOAT_MODELS, waves

# Name: (input shape, centre and amplitude of the inputs).
INT8_MODELS = {
    "mlperf_ad_int8": ((1, 640), 20, 40),
    "mlperf_ic_int8": ((1, 32, 32, 3), 0, 20),
    "mlperf_kws_int8": ((1, 49, 10, 1), 83, 4),
    "mlperf_vww_int8": ((1, 96, 96, 3), 0, 60),
    "person_detect": ((1, 96, 96, 1), 0, 60),
    "mobilenet_v2_int8": ((1, 3, 224, 224), -14, 50),
}


@pytest.fixture(autouse=True)
def needs_the_extra():
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")


@pytest.mark.hilt_platforms("corstone")
@pytest.mark.may_skip
@pytest.mark.parametrize("name", INT8_MODELS)
def test_int8_model(hilt, test_data, name):
    path = test_data / "models" / name / "model.tflite"
    inputs = [np.clip(waves(seed, *INT8_MODELS[name]), -128, 127).astype(np.int8) for seed in range(3)]
    outputs = [hilt.check(path, x).outputs[0] for x in inputs]

    assert not np.array_equal(outputs[0], outputs[1])
    assert np.isin(outputs, (-128, 127)).mean() < 0.5


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_float_model(hilt, test_data, name):
    path, sample = test_data / "models" / name / "model.tflite", FLOAT_MODELS[name]
    calibration = [sample(seed) for seed in range(100, 132)]
    outputs = [hilt.check(path, sample(seed), calibration=calibration).outputs[0] for seed in range(3)]

    assert np.abs(outputs).max(axis=-1).min() < 0.99


@pytest.mark.hilt_platforms("corstone")
@pytest.mark.may_skip
@pytest.mark.parametrize("angle", [1.0, 2.5, 4.0])
def test_int8_sine(hilt, test_data, angle):
    result = hilt.check(test_data / "models" / "hello_world_int8" / "model.tflite", [[angle]])

    scale, zero_point = 0.00829, 5
    assert (result.outputs[0].item() - zero_point) * scale == pytest.approx(np.sin(angle), abs=0.1)
