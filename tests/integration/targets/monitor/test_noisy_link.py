"""Whole inferences through the real firmware, on a bad wire and on a clean one."""

import numpy as np

from benchmarks.link import NPU, convolution, engine_on, measure
from hilt.targets.formats.tosa.reference import run_tosa
from hilt.targets.platforms.corstone.systems import CORSTONE_300
from stand_ins.wire import wired_device


def test_noise_and_resets_give_no_wrong_tensor_and_no_hang():
    # They take turns, so that programs cross the wire too.
    cases = [convolution((1, 9, 7, 12), 10, seed=1), convolution((1, 5, 11, 16), 14, seed=2)]
    rng = np.random.default_rng(0)
    with wired_device(CORSTONE_300, NPU, fault_rate=1 / 2000, bytes_per_reset=30_000) as device:
        engine, wire = engine_on(device), device.wire
        for index in range(200):
            program, like = cases[index // 5 % 2]
            x = rng.integers(-128, 128, like.shape, np.int8)
            began = wire.now
            (output,) = engine.run(program, [x]).outputs
            np.testing.assert_array_equal(
                output, run_tosa(program, [x])[0], f"inference {index}", strict=True
            )
            assert wire.now - began < 20
    print(f"{wire.faults} faults, {wire.resets} resets, {wire.now:.0f} s on the wire")
    assert wire.faults > 150
    assert wire.resets > 5


def test_a_clean_wire_carries_mostly_payload_and_a_program_only_once():
    first, second, input_size = measure()
    assert min(first.payload_share, second.payload_share) >= 0.9
    assert first.payload_sent > 3 * input_size
    assert second.payload_sent == input_size
