"""NPU_OP_CONV and NPU_OP_DEPTHWISE."""

import numpy as np

from ..feature_map import input_zero_point
from ..memory import Memory
from ..products import Products
from ..registers import Fault, Registers
from ..weights import WeightCache, Weights, weight_streams
from .accumulator import Accumulator
from .state import State
from .storage import input_map, input_window
from .weight_order import WeightLayout


class Convolution:
    def __init__(self, registers: Registers, state: State, cache: WeightCache, *, depthwise: bool) -> None:
        self._accumulator, self._depthwise = Accumulator(registers, state), depthwise
        channels = self._accumulator.shape[2]
        self._window = input_window(
            registers, channels if depthwise else registers.size("IFM_DEPTH"), widest=2
        )
        layout = WeightLayout.of(registers, self._window, channels, depthwise=depthwise)
        self._weights = weight_streams(layout.streams(registers), layout, cache)

    def __call__(self, memory: Memory) -> None:
        products = Products(self._window, self._weights.read(memory), memory, depthwise=self._depthwise)
        self._accumulator.run(memory, products, products.bound, products.most_rows)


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
        products = Products(self._window, Weights.of(matrix[:, None, None]), memory, depthwise=False)
        self._accumulator.run(memory, products, products.bound, products.most_rows)
