"""Checking that a rule keeps what a graph computes."""

import numpy as np

from hilt.targets.formats.tosa.reference import run_tosa
from support.graphs import FP, checked_stages, model, run
from support.lowering import prepare


def assert_preserved(body, inputs, outputs="y", **constants):
    """Each stage, and the TOSA program, gives what ONNX Runtime does for the source. Returns the stages."""
    proto, arrays = model(body, inputs, outputs, **constants), list(inputs.values())
    found = checked_stages(proto, arrays)
    for actual, wanted in zip(on_tosa(proto, arrays), run(proto, arrays), strict=True):
        peak = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5 * peak, strict=True)
    return found


def on_tosa(proto, arrays):
    job = prepare(proto, arrays, None, FP)
    stored = run_tosa(job.segment, job.device_inputs())
    return [port.from_device(array) for port, array in zip(job.segment.outputs, stored, strict=True)]
