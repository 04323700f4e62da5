"""Why a check that passed may show little."""

from collections.abc import Iterator

import numpy as np

from hilt.passes.program import Array, Port

from .evidence import Agreement, Evidence
from .tolerance import Tolerance


def doubts(evidence: Evidence, agreement: Agreement, tolerance: Tolerance) -> Iterator[str]:
    for port, stored in zip(evidence.ports, evidence.device, strict=True):
        if reason := weakness(port, stored):
            yield (
                f"output '{port.name}' on {evidence.engine} {reason}, so this check shows little; "
                "use more varied inputs, and calibration data that covers them"
            )
    reference = evidence.reference
    if reference and reference.caveat and tolerance.max_steps is None and agreement.max_steps > 1:
        distance = f"{agreement.max_steps} steps from {reference.name}"
        yield f"{evidence.engine} passed {distance}: {reference.caveat}"


def weakness(port: Port, stored: Array) -> str | None:
    """Why agreement on this output shows little, if that is so."""
    if stored.size == 0:
        return "is empty"
    if stored.dtype.kind == "f" and not np.isfinite(stored).any():
        return "holds no finite value"
    if stored.size > 1 and (stored == stored.flat[0]).all():
        return f"is constant (every value is {port.from_device(stored).flat[0]!s})"
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        if ((stored == limits.min) | (stored == limits.max)).all():
            return f"is wholly saturated (every value is stored as {limits.min} or {limits.max})"
    return None
