"""NPU_OP_CONV and NPU_OP_DEPTHWISE."""

from hilt.passes.base.program import Array

from ..convolution import Plan
from ..core import Core
from ..memory import Memory
from ..registers import Fault, Registers
from ..scaling import uniform_scale
from ..weights import weight_streams
from ..window import Window
from .accumulator import Accumulator
from .channel_scales import channel_scales
from .output import Output
from .scale_registers import rounding_of, scale_of
from .weight_order import WeightLayout, streams


class Convolution:
    def __init__(self, registers: Registers, core: Core, *, depthwise: bool) -> None:
        self._output = Output(registers)
        channels = self._output.map.shape[2]
        depth = channels if depthwise else registers.size("IFM_DEPTH")
        self._window = window = Window(registers, depth)
        if window.input.dtype.itemsize > 2:
            raise Fault("the NPU cannot convolve 32-bit data")

        sub_kernel = 4 if registers.field("KERNEL_STRIDE", 5) else 8
        layout = WeightLayout(
            outputs=channels,
            kernel=window.kernel,
            inputs=1 if depthwise else depth,
            depthwise=depthwise,
            part_kernel_first=bool(registers.field("KERNEL_STRIDE", 2)),
            input_bits=8 * window.input.dtype.itemsize,
            sub_kernel=(sub_kernel // window.dilation[0], sub_kernel // window.dilation[1]),
            output_block=registers.size("OFM_BLK_DEPTH"),
            output_micro_block=4 if registers.npu.macs == 32 else 8,
            cores=1 + registers.field("PARALLEL_MODE", 0),
        )
        self._plan = Plan(window, self._output.map.shape, depthwise=depthwise)
        core.plans.append(self._plan)
        self._accumulator = Accumulator(registers)
        self._weights = weight_streams(streams(registers, "WEIGHT", channels), layout, core.weights)
        self._scales = None if registers.field("OFM_PRECISION", 8) else channel_scales(registers, channels)
        rounding = rounding_of(registers, "OFM_PRECISION")
        self._global_scale = uniform_scale(*scale_of(registers, "OFM_SCALE"), rounding)

    def __call__(self, memory: Memory) -> None:
        sums_of, products = self._plan.start(self._weights.read(memory), memory)
        scale = self._scales.read(memory) if self._scales else self._global_scale
        requantize = self._plan.requantizer(products, scale, self._output.clamp)

        def compute(rows: slice) -> Array:
            self._accumulator.check(sums := sums_of(rows), products.bound)
            return requantize(sums) if requantize else scale.apply(sums, products.bound)

        self._output.write(memory, compute, products.most_rows, is_clamped=bool(requantize))
