"""NPU_OP_CONV and NPU_OP_DEPTHWISE."""

from functools import partial

import numpy as np

from ..convolution import Plan
from ..core import Core
from ..feature_map import input_zero_point
from ..memory import Memory
from ..registers import Fault, Registers
from ..weights import Weights, weight_streams
from .accumulator import Accumulator
from .state import State
from .storage import input_map, input_window
from .weight_order import WeightLayout


class Convolution:
    def __init__(self, registers: Registers, state: State, core: Core, *, depthwise: bool) -> None:
        self._accumulator = Accumulator(registers, state)
        channels = self._accumulator.shape[2]
        self._window = input_window(
            registers, channels if depthwise else registers.size("IFM_DEPTH"), widest=2
        )
        layout = WeightLayout.of(registers, self._window, channels, depthwise=depthwise)
        self._weights = weight_streams(layout.streams(registers), layout, core.weights)
        self._plan = Plan(self._window, self._accumulator.shape, depthwise=depthwise)
        core.plans.append(self._plan)

    def __call__(self, memory: Memory) -> None:
        sums_of, products = self._plan.start(self._weights.read(memory), memory)
        requantizer = partial(self._plan.requantizer, products)
        self._accumulator.run(memory, sums_of, products.bound, products.most_rows, requantizer=requantizer)


class MatrixProduct:
    """A convolution of 1 by 1 whose weights are IFM2: a row of it for each output channel."""

    def __init__(self, registers: Registers, state: State) -> None:
        self._accumulator, depth = Accumulator(registers, state), registers.size("IFM_DEPTH")
        self._window = input_window(registers, depth, widest=2)
        if self._window.kernel != (1, 1):
            raise Fault(f"weights from IFM2 need a kernel of 1 by 1, not {self._window.kernel}")
        self._matrix = input_map(registers, "IFM2", (1, self._accumulator.shape[2], depth), widest=2)
        self._zero_point = input_zero_point(registers, "IFM2")

    def __call__(self, memory: Memory) -> None:
        matrix = self._matrix.read(memory)[0].astype(np.int32) - self._zero_point
        plan = Plan(self._window, self._accumulator.shape, depthwise=False)
        sums_of, products = plan.start(Weights.of(matrix[:, None, None]), memory)
        self._accumulator.run(memory, sums_of, products.bound, products.most_rows)
