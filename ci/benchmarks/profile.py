"""Where a check's time goes, from samples of its stack."""

import signal
import time
from collections import Counter
from contextlib import contextmanager

PARTS = {
    "_emission_fault": "Comparing each emitted layer",
    "cutter": "Comparing each emitted layer",
    "tapped": "Comparing each emitted layer",
    "run_lowered": "Running the graphs from before and after quantization",
    "_keep_quantized": "Running the graphs from before and after quantization",
    "round_weights": "Rounding the weights for the data",
    "Moments.add": "Rounding the weights for the data",
    "one_blas_thread": "Rounding the weights for the data",
    "quantize": "Calibrating and quantizing",
    "conform_calibration": "Calibrating and quantizing",
    "initial_state": "Importing the module",
    "emit_segment": "Emitting TOSA",
    "lower": "The other passes",
    "run_source": "Running PyTorch",
    "run_tosa": "Waiting for the TOSA reference model",
    "cached": "The cache",
}
"""By a function on the stack. The first that is there counts."""

REST = "Comparing the outputs, and all else"
_EVERY_S = 0.0005


@contextmanager
def sampling():
    """Yields the seconds by part."""
    seconds, last = Counter(), time.perf_counter()

    def sample(_, frame):
        nonlocal last
        elapsed, names = time.perf_counter() - last, set()
        while frame:
            code, frame = frame.f_code, frame.f_back
            names |= {code.co_qualname} if code.co_name in ("add", "quantize", "lower") else {code.co_name}
        seconds[next((part for name, part in PARTS.items() if name in names), REST)] += elapsed
        last = time.perf_counter()

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, _EVERY_S, _EVERY_S)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
