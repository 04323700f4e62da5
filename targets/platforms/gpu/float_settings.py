"""What a lab entry asks of a float engine's runtime, and the precision that follows from it."""

from typing import Any

from hilt.passes.base.capabilities import Precision

from .keys import CudaEntry, OnnxRuntimeEntry


def runtime_settings(entry: CudaEntry | OnnxRuntimeEntry) -> dict[str, Any]:
    if isinstance(entry, CudaEntry):
        tf32 = entry.tf32 and entry.device != "cpu"
        return {"runtime": "torch", "device": entry.device, "precision": entry.precision, "tf32": tf32}
    tf32 = entry.tf32 and entry.provider in ("CUDA", "TensorRT")
    return {"runtime": "onnxruntime", "provider": entry.provider, "options": _options(entry), "tf32": tf32}


def precision_of(entry: CudaEntry | OnnxRuntimeEntry) -> Precision:
    if isinstance(entry, CudaEntry):
        if entry.precision != "fp32":
            return entry.precision
    else:
        options = {key: value.lower() for key, value in _options(entry).items()}
        if options.get("trt_bf16_enable") in ("true", "1"):
            return "bf16"
        if options.get("trt_fp16_enable") in ("true", "1") or options.get("precision") == "fp16":
            return "fp16"
    return "tf32" if runtime_settings(entry)["tf32"] else "fp32"


def _options(entry: OnnxRuntimeEntry) -> dict[str, str]:
    options = {key: str(value) for key, value in entry.provider_options.items()}
    if entry.provider == "CUDA":
        options["use_tf32"] = str(int(entry.tf32))
    if entry.provider == "OpenVINO":
        # Left alone it takes the CPU, and on a GPU computes in FP16, as an NPU always does.
        kind = options.setdefault("device_type", "GPU")
        options.setdefault("precision", "FP16" if kind == "NPU" else "FP32")
    return options
