"""Runs a graph on one execution provider. Only the child process that runs models imports this file."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnxruntime

from .cuda_driver import cpu_name, driver_version, gpu_name, has_driver
from .runtime_failure import Failure

_OLDEST = (1, 18)
"""Before it, the CUDA provider has no `use_tf32`, and no Pad at opset 18."""

_ERRORS_ONLY = 3
_STDERR = 2
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_RUNTIME = f"ONNX Runtime {onnxruntime.__version__}"
_USE_CPU = 'or set provider = "CPU" in the lab file to run without a GPU'
_PROVIDERS = {
    "CPU": ("CPUExecutionProvider", "onnxruntime"),
    "CUDA": ("CUDAExecutionProvider", "onnxruntime-gpu"),
    "OpenVINO": ("OpenVINOExecutionProvider", "onnxruntime-openvino"),
    "TensorRT": ("TensorrtExecutionProvider", "onnxruntime-gpu"),
}
"""ONNX Runtime's name for each, and the package that has it."""


@contextmanager
def _logged() -> Iterator[list[str]]:
    """Afterwards, the last error in the native log: the only place that says why a provider did not load."""
    last: list[str] = []
    with tempfile.TemporaryFile() as file:
        original = os.dup(_STDERR)
        os.dup2(file.fileno(), _STDERR)
        try:
            yield last
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
        file.seek(0)
        lines = _COLOURS.sub("", file.read().decode(errors="replace")).strip().splitlines()
        last += [line for line in lines if "[E:" in line][-1:] or lines[-1:]


class Session:
    def __init__(self, path: str, settings: Mapping[str, Any]) -> None:
        self._path, self._provider, self._options = path, settings["provider"], settings["options"]
        self._full_name, package = _PROVIDERS[self._provider]
        if tuple(map(int, re.findall(r"\d+", onnxruntime.__version__)[:2])) < _OLDEST:
            raise Failure(
                "device",
                f"{_RUNTIME} is too old; upgrade the package {package} to 1.18 or newer, "
                "or point the lab key `python` at an interpreter that has that",
            )
        if self._full_name not in onnxruntime.get_available_providers():
            raise Failure(
                "device",
                f"{_RUNTIME} has no {self._provider} provider; install the package {package} in its place, "
                f"point the lab key `python` at an interpreter that has it, {_USE_CPU}",
            )
        if self._provider in ("CUDA", "TensorRT"):
            if not has_driver():  # 1.18 to 1.20 would crash
                raise self._not_started("NVIDIA's driver (libcuda.so.1) is not installed")
            if hasattr(onnxruntime, "preload_dlls"):
                onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip has put them
        try:
            self._session = self._open(forbid_cpu=self._provider != "CPU")
        except Failure:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            # Old versions ignore `enable_fallback`, and try again with the CPU, which the ban then stops.
            raise self._explained(str(error.__cause__ or error).strip()) from None
        self.device_name = f"{self._device()}, {_RUNTIME}, {self._provider} provider"

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], float]:
        """The outputs and the seconds taken. It ends with the copy to the host, so the device is done."""
        feeds = {declared.name: inputs[index] for index, declared in enumerate(self._session.get_inputs())}
        start = time.perf_counter()
        try:
            outputs = self._session.run(None, feeds)
        except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument as error:
            raise Failure("input", f"{_RUNTIME} rejects these inputs: {error}") from None
        return outputs, time.perf_counter() - start

    def _open(self, forbid_cpu: bool) -> Any:
        """The CPU can step in at three points: for single nodes, for the session, and after a failed run."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        if forbid_cpu:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with _logged() as log:
            session = onnxruntime.InferenceSession(
                self._path, options, providers=[(self._full_name, self._options)], enable_fallback=0
            )
        session.disable_fallback()
        if session.get_providers()[0] != self._full_name:
            raise self._not_started(": ".join(["it would have run on the CPU instead", *log]))
        return session

    def _explained(self, error: str) -> Failure:
        if "CPU EP" not in error:
            return self._fault(error)
        try:  # a provider that did not load gives the same error as one that lacks an op
            self._open(forbid_cpu=False)
        except Failure as failure:
            return failure
        except Exception as other:
            return self._fault(str(other))
        return Failure(
            "model",
            f"the {self._provider} provider of {_RUNTIME} would leave some of its nodes to the CPU; "
            "upgrade ONNX Runtime, or use another provider or gpu:cuda",
        )

    def _fault(self, error: str) -> Failure:
        if "NOT_IMPLEMENTED" in error:
            return Failure("model", f"{_RUNTIME} lacks a kernel: {error}")
        try:  # an error that comes without the provider too is not the provider's
            with _logged():
                onnxruntime.InferenceSession(self._path, providers=["CPUExecutionProvider"])
        except Exception as other:
            if "NOT_IMPLEMENTED" not in str(other):  # the provider may have that kernel
                return Failure("model", f"{_RUNTIME} cannot load it; try a newer version: {other}")
        return self._not_started(error)

    def _not_started(self, cause: str) -> Failure:
        return Failure(
            "device",
            f"the {self._provider} provider of {_RUNTIME} did not start ({cause}); check the driver, "
            f"the provider's libraries and `provider_options`, {_USE_CPU}",
        )

    def _device(self) -> str:
        kind = self._options.get("device_type", "")
        if self._provider == "CPU" or kind == "CPU":
            return cpu_name()
        if self._provider == "OpenVINO":
            return f"OpenVINO's device {kind}"
        return f"{gpu_name(int(self._options.get('device_id', 0)))}, driver {driver_version()}"
