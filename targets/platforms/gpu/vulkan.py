"""gpu:vulkan: TOSA programs on a Vulkan device, through Arm's VGF tools."""

import io
import json
import math
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, Port, Segment
from hilt.targets.engine import Connections, DeviceSpec, Engine, Execution, Fidelity, require_inputs
from hilt.targets.errors import DeviceError, ProgramFault
from hilt.targets.lab.remote.session import Agent, agent_for

from .keys import VulkanEntry
from .vulkan_convert import Converted, convert, log_tail
from .vulkan_device import FLOAT64, VulkanDevice, choose, names_software
from .vulkan_float64 import refuse_float64

_SURVEY_TIMEOUT_S = 120
_GRACE_S = 60
"""For the transfers, so that the host's own deadline passes first and its log comes back."""


class VulkanEngine(Engine):
    lab_keys = VulkanEntry

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        entry = self._entry = spec.keys(VulkanEntry)
        is_software = names_software(entry.device)
        self.capabilities = Capabilities(self.name, entry.profile)
        self.fidelity = Fidelity.SOFTWARE if is_software else Fidelity.HARDWARE
        self._allows_software = is_software or not spec.device
        self._host = entry.ssh or "this machine"
        profile = {"int": "integer", "fp": "floating-point"}[entry.profile]
        note = ", in software" * is_software if spec.device else ", in software if it has no GPU"
        self.description = (
            f"TOSA's {profile} profile on Vulkan, through Arm's emulation layers, on {self._host}{note}"
        )
        self._chosen: tuple[VulkanDevice, dict[str, str]] | None = None
        self._log = ""

    def require_tools(self) -> None:
        if not all(map(find_spec, ("model_converter", "vgf_lib"))):
            raise ConfigError(f"{self.name} needs Arm's VGF tools; run: pip install 'pytest-hilt[vulkan]'")

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        convert(segment, self.name, self._entry.timeout)
        return {}

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        with self._entry.redactor:
            return self._run(segment, inputs)

    def _run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        require_inputs(segment, inputs)
        converted = convert(segment, self.name, self._entry.timeout)
        before = [_noise(port) for port in segment.outputs]
        try:
            device, _ = self._device(agent_for(self._entry.ssh, self._entry.python))
            if FLOAT64 in device.lacks:
                refuse_float64(segment, self.name, self._entry.redactor(str(device)))
            execution = self._dispatch(converted, inputs, before)
            kept = [_same(*pair) for pair in zip(execution.outputs, before, strict=True)]
            if not any(map(_beyond_chance, kept, before)):
                return execution
            # Only a value that was never written follows two different fillings.
            before = [(~_bits(array)).view(array.dtype).reshape(array.shape) for array in before]
            again = self._dispatch(converted, inputs, before).outputs
        except DeviceError:
            self._chosen = None  # a host that comes back may have other devices
            raise
        counts = [int((mask & _same(*pair)).sum()) for mask, *pair in zip(kept, again, before, strict=True)]
        unwritten = {index: count for index, count in enumerate(counts) if count}
        return Execution(execution.outputs, execution.metrics, unwritten, device=execution.device)

    def take_log(self) -> str:
        log, self._log = self._log, ""
        return log

    def _device(self, agent: Agent) -> tuple[VulkanDevice, dict[str, str]]:
        """The device, and the environment in which the runner takes it."""
        if self._chosen is None:
            survey = agent.call("vulkan.survey", timeout_s=_SURVEY_TIMEOUT_S)
            if "problem" in survey:
                raise DeviceError(f"{self.name} cannot run on {self._host}: {survey['problem']}")
            unused = set() if survey["uses_float64"] else {FLOAT64}
            devices = [
                VulkanDevice(**each | {"lacks": [name for name in each["lacks"] if name not in unused]})
                for each in survey["devices"]
            ]
            device, variables = choose(devices, self._entry.device, self._host, self._allows_software), {}
            # The runner goes by a device's type alone.
            if len(devices) > 1 and (self._entry.device or any(each.lacks for each in devices)):
                variables = agent.call("vulkan.only", device.name, timeout_s=_SURVEY_TIMEOUT_S)
            self._chosen = device, variables
        return self._chosen

    def _dispatch(self, converted: Converted, inputs: Sequence[Array], before: Sequence[Array]) -> Execution:
        """One run, whose outputs start as `before`."""
        agent, timeout_s = agent_for(self._entry.ssh, self._entry.python), self._entry.timeout
        device, variables = self._device(agent)
        contents = [_npy(array) for array in (*inputs, *before)]
        arguments = (agent.put(converted.vgf), converted.scenario, contents, variables, timeout_s)
        reply = agent.call("vulkan.run", *arguments, timeout_s=timeout_s + _GRACE_S)
        self._log = self._entry.redactor(reply["log"].decode(errors="replace"))
        runner = f"Arm's scenario runner on {self._host} ({device})"
        if reply["status"] is None:
            raise ProgramFault(f"{runner} did not finish in {timeout_s:g} s; raise `timeout` in the lab file")
        if reply["status"]:
            raise ProgramFault(f"{runner} failed with status {reply['status']}{log_tail(self._log)}")
        if (taken := reply["device"].decode(errors="replace")) != device.name:
            raise DeviceError(
                f"Arm's scenario runner on {self._host} took '{taken}' and not '{device.name}'; check that "
                "the driver works, or install Mesa's device-select layer to choose among one driver's devices"
            )
        try:
            outputs = [np.load(io.BytesIO(data), allow_pickle=False) for data in reply["outputs"]]
            latency_ms = float(json.loads(reply["profile"])["Total execution time [ms]"])
            outputs = [_like(*pair) for pair in zip(outputs, before, strict=True)]
        except (ValueError, EOFError, KeyError) as error:
            raise DeviceError(f"{runner} left no usable results ({error}){log_tail(self._log)}") from None
        return Execution(outputs, {"latency_ms": latency_ms}, device=self._entry.redactor(str(device)))


def _npy(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, np.asarray(array, order="C"), allow_pickle=False)
    return stream.getvalue()


def _like(output: Array, model: Array) -> Array:
    if (output.dtype, output.shape) != (model.dtype, model.shape):
        raise ValueError(f"{output.dtype}{list(output.shape)} for {model.dtype}{list(model.shape)}")
    return output


def _noise(port: Port) -> Array:
    data = np.random.default_rng(port.position).bytes(math.prod(port.shape) * port.device_dtype.itemsize)
    return np.frombuffer(data, port.device_dtype).reshape(port.shape)


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(f"u{array.itemsize}")


def _same(first: Array, second: Array) -> Any:
    return _bits(first) == _bits(second)


def _beyond_chance(kept: Array, noise: Array) -> bool:
    """Whether more values equal the noise than would if all were written. Fewer fail the comparison."""
    expected = noise.size / 256**noise.itemsize
    return bool(kept.sum() > expected + 4 * math.sqrt(expected))
