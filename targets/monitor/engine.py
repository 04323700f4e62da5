"""The engine behind boards, FVPs and QEMU: Vela's stream, run by the resident firmware."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, CompilerOptions, Segment

from ..engine import Connections, DeviceSpec, Engine, Execution, require_inputs
from ..errors import DeviceError
from ..ethosu.compiled import FILL, Compiled, Slot, State
from ..ethosu.engine import EthosUEngine
from ..ethosu.model_engine import ModelEngine
from ..ethosu.payload import npu_of, parse_payload
from ..ethosu.vela.settings import VelaSettings
from .connection import Connection
from .device import Device
from .firmware.build import require_compiler
from .firmware.own import ported_firmware
from .keys import FirmwareEntry, sram_problem
from .monitor import Monitor, Restarted
from .placement import Placement, place

# An output with this many bytes of FILL in a row is run again on another fill, to see if they were written.
_SUSPICIOUS_RUN = 8
_ATTEMPTS = 5
_GREETING_S = 10.0


@dataclass(frozen=True)
class _Inference:
    outputs: list[bytes]
    before: list[bytes]
    """What lay under each output when the NPU started."""

    state: State
    counts: dict[str, int]
    resets: int = 0


class FirmwareEngine(EthosUEngine):
    is_supervised = True

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        """Without `connections`, the device is released on `close`. With them, it stays up for the next."""
        super().__init__(spec)
        entry = spec.keys(FirmwareEntry)
        self._connections, self._timeout_s, self._port = connections, entry.timeout, entry.firmware
        self._likely: Sequence[bytes] = ()

    @abstractmethod
    def device(self) -> Device:
        """A new one."""

    @cached_property
    def _connection(self) -> Connection:
        new = Connection(self.device())
        return new if self._connections is None else self._connections.setdefault(new.device.label, new)

    def require_tools(self) -> None:
        if self._port:
            with self.spec.redactor:
                ported_firmware(Path(self._port))
        else:
            require_compiler()

    def settings_with(self, options: CompilerOptions) -> VelaSettings:
        settings = super().settings_with(options)
        if not self._port and (problem := sram_problem(settings.sram_bytes, self.spec.platform)):
            raise ConfigError(problem)
        return settings

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        figures = super().prepare(segment)
        self._connection.device.firmware()
        return figures

    def hashes(self, segment: Segment) -> Mapping[str, str]:
        return {**super().hashes(segment), "firmware": self._connection.device.firmware().build}

    @contextmanager
    def expecting(self, outputs: Sequence[Array]) -> Iterator[None]:
        self._likely = [array.tobytes() for array in outputs]
        try:
            yield
        finally:
            self._likely = ()

    def witness(self) -> Engine | None:
        return ModelEngine(self.spec)

    def identify(self) -> dict[str, str]:
        """What the firmware says of itself and its NPU."""
        identity = self._connection.monitor().identity
        npu = npu_of(identity.npu_config) if identity.npu_config else None
        return {
            "npu": npu.name if npu else "unknown",
            "npu_id": f"{identity.npu_id:#010x}",
            "npu_config": f"{identity.npu_config:#010x}",
            "firmware": identity.build,
        }

    def release(self) -> None:
        self._connection.close()

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        device = self._connection.device
        compiled = self.compile(segment)
        require_inputs(segment, inputs)
        state = self._states.get(segment.identity, {})
        contents = [(v.slot, state.get(v.slot, bytes([v.fill]) * v.slot.size)) for v in compiled.variables]
        contents += [(slot, x.tobytes()) for slot, x in zip(compiled.inputs, inputs, strict=True) if slot]

        with device.redactor:
            result = self._infer(compiled, contents, FILL)
            unwritten, resets = {}, result.resets
            if any(map(_looks_unwritten, result.outputs)):
                again = self._infer(compiled, contents, FILL ^ 0xFF)
                unwritten, resets = _unwritten(segment, result, again), resets + again.resets
        if compiled.variables:
            self._states[segment.identity] = result.state

        outputs = [
            np.frombuffer(data, port.device_dtype).reshape(port.shape).copy()
            for port, data in zip(segment.outputs, result.outputs, strict=True)
        ]
        unchanged = {index for index, data in enumerate(result.outputs) if data == result.before[index]}
        measured = result.counts if device.counts_cycles else {}
        return Execution(outputs, measured | compiled.metrics, unwritten, frozenset(unchanged), resets=resets)

    def take_log(self) -> str:
        return self._connection.device.take_log()

    def close(self) -> None:
        super().close()
        if self._connections is None:
            self._connection.close()

    def _infer(self, compiled: Compiled, contents: list[tuple[Slot, bytes]], fill: int) -> _Inference:
        """A device that was reset on the way starts over. After any other trouble it is connected anew."""
        try:
            monitor = self._connection.monitor()
            for attempt in range(_ATTEMPTS):
                try:
                    if attempt:
                        monitor.greet(_GREETING_S)
                    self._require_npu(monitor, compiled)
                    placement = place(compiled, self._connection.device.banks(monitor.identity), self.name)
                    result = _infer_once(
                        monitor, compiled, placement, contents, fill, self._timeout_s, self._likely
                    )
                    return replace(result, resets=attempt)
                except Restarted:
                    continue
            label = self._connection.device.label
            raise DeviceError(
                f"{label} was reset {_ATTEMPTS} times in one inference; check its power and watchdog"
            )
        except BaseException:
            self._connection.close()
            raise

    def _require_npu(self, monitor: Monitor, compiled: Compiled) -> None:
        identity = monitor.identity
        monitor.require_protocol(identity.protocol)
        if reason := parse_payload(compiled.payload).misfit(identity.npu_config, identity.npu_id):
            raise ConfigError(
                f"{self._connection.device.label} cannot run a program for {self.name}: {reason}"
            )


def _infer_once(
    monitor: Monitor,
    compiled: Compiled,
    placement: Placement,
    contents: list[tuple[Slot, bytes]],
    fill: int,
    timeout_s: float,
    likely: Sequence[bytes],
) -> _Inference:
    monitor.ensure(placement.image_address, placement.image)
    arena = bytearray([fill]) * compiled.arena_size
    monitor.fill(placement.arena_address, len(arena), fill)
    for slot, data in contents:
        arena[slot.span] = data
        monitor.write(placement.arena_address + slot.offset, data)
    counts = monitor.run(placement.job, timeout_s)

    def read(slot: Slot, guess: bytes = b"") -> bytes:
        address = placement.arena_address + slot.offset
        is_as_guessed = len(guess) == slot.size and monitor.holds(address, guess)
        return guess if is_as_guessed else monitor.read(address, slot.size)

    return _Inference(
        outputs=[read(slot, *likely[index : index + 1]) for index, slot in enumerate(compiled.outputs)],
        before=[bytes(arena[slot.span]) for slot in compiled.outputs],
        state={variable.slot: read(variable.slot) for variable in compiled.variables},
        counts=counts,
    )


def _looks_unwritten(output: bytes) -> bool:
    return bytes([FILL]) * min(len(output), _SUSPICIOUS_RUN) in output


def _unwritten(segment: Segment, first: _Inference, second: _Inference) -> dict[int, int]:
    """By output, how many values hold a byte that follows the arena's fill from one run to the other."""
    counts = {}
    for index, port in enumerate(segment.outputs):
        one, other = (np.frombuffer(run.outputs[index], np.uint8) for run in (first, second))
        follows = (one == FILL) & (other == FILL ^ 0xFF)
        if follows.any():
            counts[index] = int(follows.reshape(-1, port.device_dtype.itemsize).any(axis=1).sum())
    return counts
