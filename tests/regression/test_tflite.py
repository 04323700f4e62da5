"""Published int8 TFLite models, from the folder that HILT_TEST_DATA names. They need the `tflite` extra."""

import numpy as np
import pytest

# Name: (input shape, centre and amplitude of the inputs). White noise over the whole int8 range would
# drive the classifiers to one certain answer, and a saturated output hides errors in the layers before it.
MODELS = {
    "mlperf_ad_int8": ((1, 640), 20, 40),
    "mlperf_ic_int8": ((1, 32, 32, 3), 0, 20),
    "mlperf_kws_int8": ((1, 49, 10, 1), 83, 4),
    "mlperf_vww_int8": ((1, 96, 96, 3), 0, 60),
    "person_detect": ((1, 96, 96, 1), 0, 60),
    "mobilenet_v2_int8": ((1, 3, 224, 224), -14, 50),
}


def waves(seed, shape, centre, amplitude):
    """A smooth int8 pattern: the sum of four plane waves."""
    rng = np.random.default_rng(seed)
    grid = np.indices(shape)
    phases = (np.tensordot(rng.normal(0, 0.2, len(shape)), grid, 1) + rng.uniform(0, 7) for _ in range(4))
    return np.clip(centre + amplitude * sum(map(np.sin, phases)) / 2, -128, 127).astype(np.int8)


@pytest.fixture(autouse=True)
def needs_an_npu_and_the_extra(request, hilt):
    if not hilt.engine.startswith("corstone"):
        request.applymarker("may_skip")
        pytest.skip("a quantized .tflite runs only on an Ethos-U")
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")


@pytest.mark.parametrize("name", MODELS)
def test_int8_model(hilt, test_data, name):
    path = test_data / "models" / name / "model.tflite"
    outputs = [hilt.check(path, waves(seed, *MODELS[name])).outputs[0] for seed in range(3)]

    assert not np.array_equal(outputs[0], outputs[1])
    assert np.isin(outputs, (-128, 127)).mean() < 0.5
