"""What Arm's converter and emulation layers run correctly."""

from typing import Literal

from hilt.passes.capabilities import Capabilities


def vulkan_capabilities(target: str, profile: Literal["int", "fp"]) -> Capabilities:
    return Capabilities(target, profile)
