"""The zoo passes the default check on each size of the U85, at 8 and 16 bits.

By default the sizes take turns. With HILT_WHOLE_REGRESSION=1 each model runs on all five.
"""

import os

import pytest

from hilt.fixtures import zoo
from hilt.harness import connect

SIZES = (128, 256, 512, 1024, 2048)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", zoo.NAMES)
def test_model(name, activations):
    case, turn = zoo.build(name), zoo.NAMES.index(name) + 2 * (activations == "int16")
    for macs in SIZES if os.environ.get("HILT_WHOLE_REGRESSION") else [SIZES[turn % len(SIZES)]]:
        with connect(f"corstone-320-u85-{macs}:model") as target:
            result = target.check(
                case.model, *case.inputs, calibration=case.calibration, activations=activations
            )
        assert result.max_steps == 0
