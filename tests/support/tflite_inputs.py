"""Inputs for the published TFLite models.

White noise would drive the classifiers to one certain answer, and a saturated output hides errors in the
layers before it.
"""

import numpy as np


def waves(seed, shape, centre, amplitude):
    """A smooth pattern: the sum of four plane waves."""
    rng = np.random.default_rng(seed)
    grid = np.indices(shape)
    phases = (np.tensordot(rng.normal(0, 0.2, len(shape)), grid, 1) + rng.uniform(0, 7) for _ in range(4))
    return (centre + amplitude * sum(map(np.sin, phases)) / 2).astype(np.float32)


def photo(seed, size):
    """Pixels from 0 to 255 with a photograph's statistics: weak fine detail, and colours that go together."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2))
    noise = np.random.default_rng(seed).normal(size=(4, size, size))
    planes = np.fft.ifft2(np.fft.fft2(noise) / (frequency + 1 / size) ** 1.5).real
    pixels = 120 + 55 * (planes[0] + 0.35 * planes[1:]) / planes.std()
    return np.clip(pixels, 0, 255).round().transpose(1, 2, 0)[None].astype(np.float32)


FLOAT_MODELS = {
    "hello_world_float": lambda seed: np.float32([[(0.5 + 2.4 * seed) % (2 * np.pi)]]),
    "mlperf_ic_float": lambda seed: photo(seed, 32),
    "mlperf_kws_float": lambda seed: waves(seed, (1, 49, 10, 1), 0, 2.3),
    "mlperf_vww_float": lambda seed: photo(seed, 96) / 255,
}
"""For each, what makes an input from a seed."""
