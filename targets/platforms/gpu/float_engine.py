"""The engines that run a float graph on a host's own runtime: gpu:cuda and gpu:onnxruntime."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import InputError, Refusal, UnsupportedModel
from hilt.passes.base.program import WHOLE_GRAPH, Array, Segment
from hilt.targets.engine import Engine, Execution, require_inputs
from hilt.targets.errors import DeviceError, ProgramFault
from hilt.targets.lab.entries import CudaEntry, OnnxRuntimeEntry
from hilt.targets.lab.remote.session import CallError, agent_for

from .cuda_program import describe
from .float_settings import runtime_settings
from .onnx_program import portable

_END_TIMEOUT_S = 30


class FloatEngine(Engine):
    def __init__(
        self, description: str, capabilities: Capabilities, entry: CudaEntry | OnnxRuntimeEntry
    ) -> None:
        self.name, self.description, self.capabilities = capabilities.target, description, capabilities
        self._entry, self._settings = entry, runtime_settings(entry)

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        with self._entry.redactor:
            return self._run(segment, inputs)

    def _run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        require_inputs(segment, inputs)
        assert segment.format == "onnx"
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

    def _file(self, segment: Segment) -> bytes:
        return describe(segment.data) if isinstance(self._entry, CudaEntry) else portable(segment.data)

    def _error(self, blame: str, message: str) -> Exception:
        if blame == "model":
            return UnsupportedModel(self.name, [Refusal(WHOLE_GRAPH, "the whole model", message)])
        if blame == "input":
            return InputError(message)
        return DeviceError(f"{self.name} on {self._entry.ssh or 'this machine'}: {message}")
