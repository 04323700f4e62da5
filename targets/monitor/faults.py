"""Puts the CPU's and the NPU's status registers into words."""

_CFSR_BITS = {
    0: "instruction access violation",
    1: "data access violation",
    3: "memory fault while unstacking",
    4: "memory fault while stacking",
    5: "memory fault while saving floating-point state",
    8: "bus error on an instruction fetch",
    9: "precise bus error",
    10: "imprecise bus error",
    11: "bus error while unstacking",
    12: "bus error while stacking",
    13: "bus error while saving floating-point state",
    16: "undefined instruction",
    17: "invalid execution state",
    18: "invalid exception return",
    19: "coprocessor not enabled",
    20: "stack overflow",
    24: "unaligned access",
    25: "division by zero",
}
_HFSR_BITS = {1: "bus error on a vector fetch", 31: "debug event"}
_MMFAR_VALID, _BFAR_VALID = 1 << 7, 1 << 15

_U85 = 2
_BUS_FAULT, _END_REACHED = 1 << 2, 1 << 5
_COMMON_FAULTS = {2: "bus fault", 4: "command stream parse error", 8: "ECC fault"}
_U55_U65_FAULTS = _COMMON_FAULTS | {7: "weight decoder fault"}
_U85_FAULTS = _COMMON_FAULTS | {9: "branch fault"}
_U55_U65_CHANNELS = {
    0: "reading commands",
    1: "reading an input feature map",
    2: "reading weights",
    3: "reading scales and biases",
    4: "reading for DMA",
    8: "writing an output feature map",
    9: "writing for DMA",
}


def describe_cpu_fault(cfsr: int, hfsr: int, pc: int, mmfar: int, bfar: int) -> str:
    text = ", ".join(_set_bits(cfsr, _CFSR_BITS) + _set_bits(hfsr, _HFSR_BITS)) or "cause not recorded"
    if cfsr & (_BFAR_VALID | _MMFAR_VALID):
        text += f" at address {bfar if cfsr & _BFAR_VALID else mmfar:#010x}"
    return f"{text} (PC {pc:#010x}, CFSR {cfsr:#010x}, HFSR {hfsr:#010x})"


def describe_npu_fault(status: int, config: int) -> str | None:
    """None if STATUS is that of a job which succeeded."""
    is_u85 = config >> 28 == _U85
    causes = _set_bits(status, _U85_FAULTS if is_u85 else _U55_U65_FAULTS)
    if status & _BUS_FAULT:
        port, channel = status >> 11 & 1, status >> 12 & 0xF
        causes[0] += f" on port {('SRAM', 'EXT')[port] if is_u85 else f'AXI{port}'}, channel {channel}"
        if not is_u85 and channel in _U55_U65_CHANNELS:
            causes[0] += f" ({_U55_U65_CHANNELS[channel]})"
    if not causes and not status & _END_REACHED:
        return "it stopped before the end of the command stream"
    return ", ".join(causes) or None


def _set_bits(word: int, names: dict[int, str]) -> list[str]:
    return [name for bit, name in names.items() if word >> bit & 1]
