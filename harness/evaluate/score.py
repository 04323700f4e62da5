"""What an evaluation gives, and its limit. The plugin loads this file, so it imports nothing heavy."""

import math
from dataclasses import dataclass
from numbers import Real

from hilt.passes.base.errors import ConfigError

DEFAULT_METRIC, DEFAULT_MAX_DROP = "top1", 0.01
METRICS = ("top1", "top5", "cosine")


@dataclass(frozen=True)
class Score:
    """Where nothing can run the model on the host, all that needs the source is None."""

    device: float
    source: float | None
    """The metric on each. For a file that is deployed as it is, its host reference is the source."""

    agreement: float | None
    """The share of samples with the same top answer. None also for an output that is one real number."""

    sqnr_db: float | None
    """The worst output's, over all samples."""

    samples: int
    worst: tuple[int, ...]
    """The indices of up to ten samples: those that lose most of the metric, and among equals the noisiest."""

    metric: str
    """Its name."""

    def __str__(self) -> str:
        parts = [f"{self.metric} {self.device:.4f}"]
        if self.source is not None:
            parts[0] += f" (source {self.source:.4f})"
        if self.agreement is not None:
            parts.append(f"agreement {self.agreement:.1%}")
        if self.sqnr_db is not None:
            parts.append(f"SQNR {self.sqnr_db:.1f} dB")
        return f"{', '.join(parts)}, on {self.samples:,} sample{'s' * (self.samples != 1)}"


def checked_drop(max_drop: object, metric: object) -> float | None:
    if max_drop is None:
        return None
    if isinstance(max_drop, bool) or not isinstance(max_drop, Real) or not 0 <= float(max_drop) < math.inf:
        raise ConfigError(
            f"max_drop must be a finite number, 0 or more, or None to only measure, not {max_drop!r}"
        )
    if isinstance(metric, str) and float(max_drop) >= 1:
        raise ConfigError(
            f"max_drop is {max_drop}, and {metric} is at most 1; write 0.01 for one percentage point"
        )
    return float(str(max_drop)) if hasattr(max_drop, "dtype") else float(max_drop)  # float32's 0.01 is less
