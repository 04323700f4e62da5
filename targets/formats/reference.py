"""What computes a segment's right outputs on the host."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import ConfigError, ToolError
from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import with_log

Invoke = Callable[[list[Array]], list[Array]]
Opener = Callable[[bytes, int], Invoke]


@dataclass(frozen=True)
class Reference:
    name: str
    run: Callable[[Segment, Sequence[Array]], list[Array]]
    allowed_steps: int
    """By default, how far a correct device's quantized values may be from this reference's."""

    caveat: str | None = None
    """For a reference that is not exact: what to keep in mind when a device differs from it."""

    open: Opener | None = None
    """In the worker: makes an interpreter that keeps the model's state, as `run` does not."""

    package: str | None = None
    """What computes it, if its outputs may be cached."""

    def run_cached(self, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        if self.package is None:
            return self.run(segment, inputs)
        step = Step(self.name, [self.package])
        return list(cached(step, lambda: (segment, inputs), lambda: self.run(segment, inputs)))


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """In the worker: says why the interpreter `name` failed."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"{name} does not load ({error}); reinstall 'pytest-hilt[tflite]'") from None
    except (RuntimeError, ValueError, TypeError, LookupError, struct.error) as error:
        raise ToolError(with_log(f"{name} could not run this model ({error})")) from None
