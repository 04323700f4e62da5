"""Arm's TOSA reference model, as a platform for each profile."""

from hilt.targets.platform import Platform

PLATFORMS = [
    Platform("tosa-int", {"": f"{__name__}.engine:ReferenceEngine"}),
    Platform("tosa-fp", {"": f"{__name__}.engine:ReferenceEngine"}),
]
