"""The engines that run a float graph on a host's own runtime: gpu:cuda and gpu:onnxruntime."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import WHOLE_GRAPH, Array, Segment
from hilt.targets.engine import Artifact, Connections, DeviceSpec, Engine, Execution, Fidelity, require_inputs
from hilt.targets.errors import DeviceError, ProgramFault
from hilt.targets.lab.remote.session import CallError, agent_for

from .float_settings import precision_of, runtime_settings
from .keys import CudaEntry, OnnxRuntimeEntry

_END_TIMEOUT_S = 30


class FloatEngine(Engine):
    def __init__(self, spec: DeviceSpec, entry: CudaEntry | OnnxRuntimeEntry, runtime: str) -> None:
        super().__init__(spec)
        self._entry, self._settings, precision = entry, runtime_settings(entry), precision_of(entry)
        self.capabilities = Capabilities(self.name, "fp", format="onnx", precision=precision)
        self.fidelity = Fidelity.SOFTWARE if entry.is_cpu else Fidelity.HARDWARE
        self.description = f"the float graph in {precision} on {runtime}, on {entry.ssh or 'this machine'}"

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        with self._entry.redactor:
            return self._run(segment, inputs)

    def _run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        require_inputs(segment, inputs)
        agent = agent_for(self._entry.ssh, self._entry.python)
        digest = hashlib.sha256(segment.data).hexdigest()
        arrays = [{"dtype": x.dtype.str, "shape": list(x.shape), "data": x.tobytes()} for x in inputs]
        child = json.dumps(self._settings, sort_keys=True)

        def call(path: str | None) -> Any:
            return agent.call_in_child(
                child,
                "float_runtime.run",
                *(self._settings, digest, path, arrays),
                # TensorRT has no other switch, and NVIDIA's libraries read this one only once.
                env=None if self._settings["tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"},
                timeout_s=self._entry.timeout,
            )

        try:
            reply = call(None) or call(agent.put(self._file(segment)))
        except DeviceError as error:
            if agent.is_connected:  # after one CUDA error, a process gets nothing but errors
                with suppress(DeviceError):
                    agent.call("children.end", child, timeout_s=_END_TIMEOUT_S)
            if isinstance(error, CallError):
                raise ProgramFault(str(error)) from error
            raise
        if "blame" in reply:
            raise self._error(reply["blame"], self._entry.redactor(reply["message"]))
        outputs = [np.frombuffer(y["data"], y["dtype"]).reshape(y["shape"]).copy() for y in reply["outputs"]]
        device = f"{self._entry.redactor(reply['device'])}, {self.capabilities.precision}"
        return Execution(outputs, {"latency_ms": reply["latency_ms"]}, device=device)

    @abstractmethod
    def _file(self, segment: Segment) -> bytes:
        """What the host's runtime takes."""

    def _error(self, blame: str, message: str) -> Exception:
        if blame == "model":
            return UnsupportedModel(self.name, [Refusal(WHOLE_GRAPH, "the whole model", message)])
        if blame == "input":
            return InputError(message)
        return DeviceError(f"{self.name} on {self._entry.ssh or 'this machine'}: {message}")


class CudaEngine(FloatEngine):
    lab_keys = CudaEntry

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        entry = spec.keys(CudaEntry)
        runtime = "PyTorch's CPU device, no GPU" if entry.is_cpu else f"PyTorch's device {entry.device}"
        super().__init__(spec, entry, runtime)

    def _file(self, segment: Segment) -> bytes:
        from .cuda_program import describe  # reading a lab file need not load ONNX

        return describe(segment.data)


class OnnxRuntimeEngine(FloatEngine):
    lab_keys = OnnxRuntimeEntry

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        entry = spec.keys(OnnxRuntimeEntry)
        super().__init__(spec, entry, f"ONNX Runtime's {entry.provider} provider")

    def artifact(self, segment: Segment) -> Artifact:
        return replace(super().artifact(segment), data=self._file(segment))

    def _file(self, segment: Segment) -> bytes:
        from .onnx_program import portable

        return portable(segment.data)
