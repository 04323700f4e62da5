"""Runs a described graph on PyTorch. Only the child process that runs models imports this file."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from .cuda_driver import cpu_name, driver_version
from .cuda_ops import OPS
from .runtime_failure import Failure

VERSION = 1
_FLOATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_NARROW_SUMS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)
_USE_CPU = 'or set device = "cpu" in the lab file to run without a GPU'


class Interpreter:
    def __init__(self, path: str, settings: Mapping[str, Any]) -> None:
        self._device, self._float = torch.device(settings["device"]), _FLOATS[settings["precision"]]
        self.device_name = f"{_name(self._device)}, PyTorch {torch.__version__}"
        _set_arithmetic(settings["tf32"])
        self._try_device()
        with np.load(path, allow_pickle=False) as archive:
            self._graph = json.loads(archive["graph"].tobytes())
            if self._graph["version"] != VERSION:
                raise Failure("device", f"{path} is from another version of hilt; prepare it again")
            self._constants = {name: self._constant(archive[name]) for name in self._graph["constants"]}
        for node in self._graph["nodes"]:
            node["dtype"] = self._computed(getattr(torch, node["dtype"]))

    def run(self, inputs: Sequence[Any]) -> tuple[list[Any], float]:
        """The outputs, and the seconds between the two copies."""
        values = dict(self._constants)
        for index, name in enumerate(self._graph["inputs"]):
            values[name] = self._upload(inputs[index])
        self._synchronise()
        start = time.perf_counter()
        with torch.inference_mode():
            for node in self._graph["nodes"]:
                values[node["output"]] = self._evaluate(node, values)
                for name in node["frees"]:
                    del values[name]
        self._synchronise()
        seconds = time.perf_counter() - start
        outputs = [values[name].cpu().to(getattr(torch, dtype)) for name, dtype in self._graph["outputs"]]
        return [output.numpy() for output in outputs], seconds

    def _try_device(self) -> None:
        """PyTorch lists a GPU that it has no kernels for, and imports beside a NumPy that it cannot use."""
        try:
            if self._device.type == "cuda":
                torch.cuda.set_device(self._device.index or 0)
                if self._float == torch.bfloat16 and not torch.cuda.is_bf16_supported():
                    raise Failure(
                        "device",
                        f"{torch.cuda.get_device_name(self._device)} has no bf16 in PyTorch "
                        f'{torch.__version__}; set precision = "fp16" in the lab file',
                    )
            self._upload(np.ones(1, np.float32)).neg().float().cpu().numpy()
        except RuntimeError as error:
            raise Failure(
                "device",
                f"PyTorch {torch.__version__} cannot compute on {self._device} ({str(error).strip()}); check "
                "that the GPU is free, and that this PyTorch is built for it, its driver and this NumPy",
            ) from None

    def _evaluate(self, node: Mapping[str, Any], values: Mapping[str, torch.Tensor]) -> torch.Tensor:
        inputs = [values[name] if name else None for name in node["inputs"]]
        try:
            return OPS[node["op"]](node, *inputs).to(node["dtype"])
        except IndexError as error:
            raise Failure("input", f"{node['name']} ({node['op']}): {error}; correct the inputs") from None
        except RuntimeError as error:
            # Older versions raise a plain RuntimeError for a type that a kernel lacks.
            if not isinstance(error, NotImplementedError) and "not implemented for" not in str(error):
                raise
            raise Failure("model", f"PyTorch cannot run {node['name']} ({node['op']}): {error}") from None

    def _computed(self, dtype: torch.dtype) -> torch.dtype:
        return self._float if dtype == torch.float32 else dtype

    def _upload(self, array: Any) -> torch.Tensor:
        tensor = torch.from_numpy(np.array(array))
        return tensor.to(self._device, self._computed(tensor.dtype))

    def _constant(self, array: Any) -> torch.Tensor:
        """A mask such as -1e9 stays finite, since infinity would turn into NaN where it does not."""
        if array.dtype == np.float32:
            largest = torch.finfo(self._float).max
            array = np.where(np.isfinite(array), array.clip(-largest, largest), array).astype(np.float32)
        return self._upload(array)

    def _synchronise(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)


def _set_arithmetic(tf32: bool) -> None:
    """The tolerances assume sums in float32. By default cuBLAS may add fp16 and bf16 as they are."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    for name in _NARROW_SUMS:
        with suppress(AttributeError, AssertionError):  # a version that lacks the switch raises either
            setattr(matmul, name, False)


def _name(device: torch.device) -> str:
    if device.type == "cpu":
        return cpu_name()
    pytorch = f"PyTorch {torch.__version__}"
    if torch.version.cuda is None:
        raise Failure(
            "device",
            f"{pytorch} is built without CUDA; install a CUDA build, point the lab key `python` at an "
            f"interpreter that has one, {_USE_CPU}",
        )
    if not torch.cuda.is_available():
        raise Failure(
            "device",
            f"{pytorch} finds no CUDA device; check nvidia-smi and CUDA_VISIBLE_DEVICES, {_USE_CPU}",
        )
    if (device.index or 0) >= torch.cuda.device_count():
        last = torch.cuda.device_count() - 1
        raise Failure("device", f"there is no {device}; set the lab key `device` to cuda:0 to cuda:{last}")
    return f"{torch.cuda.get_device_name(device)}, driver {driver_version()}, CUDA {torch.version.cuda}"
