"""GPUs, on this machine or a lab host."""

from hilt.targets.platform import Platform

PLATFORM = Platform(
    "gpu",
    {
        "vulkan": f"{__name__}.vulkan:VulkanEngine",
        "cuda": f"{__name__}.float_engine:CudaEngine",
        "onnxruntime": f"{__name__}.float_engine:OnnxRuntimeEngine",
    },
)
