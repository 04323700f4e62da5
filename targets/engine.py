"""What every engine offers. The plugin loads this file, so it imports nothing heavy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from hilt.passes.base.errors import ConfigError, Refusal

from .errors import UnusablePlatform
from .lab.redaction import Redactor
from .platform import Platform

if TYPE_CHECKING:
    from hilt.passes.base.capabilities import Capabilities
    from hilt.passes.base.program import Array, CompilerOptions, Segment

    from .lab.entries import Entry

Connections = dict[str, Any]
"""By a device's label, what stays up from one engine to the next. Whoever makes this calls each `close`."""

_Entry = TypeVar("_Entry", bound="Entry")


class Fidelity(IntEnum):
    """How much a pass on a device says about the real one. A pool holds only the highest that it matches."""

    SOFTWARE = 0
    """hilt's model of an NPU, or a CPU in a GPU's place."""

    QEMU = 1
    FVP = 2
    HARDWARE = 3


@dataclass(frozen=True)
class DeviceSpec:
    """One device, not yet opened."""

    platform: Platform
    engine: str
    device: str = ""
    """Its name in the lab file, if it is from there."""

    entry: Entry | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return f"{self.platform.name}:{self.engine}" if self.engine else self.platform.name

    @property
    def label(self) -> str:
        return self.device or self.name

    @property
    def redactor(self) -> Redactor:
        return self.entry.redactor if self.entry else Redactor()

    @property
    def description(self) -> str:
        with self.redactor:
            what = self.redactor(self.create().description)
        return f"{self.device}: {what}" if self.device else what

    @property
    def engine_type(self) -> type[Engine]:
        where = (self.entry and self.entry.other_engine) or self.platform.engines[self.engine]
        try:
            found: type[Engine] = resolve_name(where)
            if not issubclass(found, Engine):
                raise TypeError("it is no hilt.targets.Engine")
        except (Exception, SystemExit) as error:  # another package's code may raise anything
            raise UnusablePlatform(
                f"the engine of {self.name}, {where}, cannot be imported ({error}); install its package again"
            ) from error
        return found

    def create(self, connections: Connections | None = None) -> Engine:
        """The bare engine, without leases or retries."""
        return self.engine_type(self, connections)

    def keys(self, kind: type[_Entry]) -> _Entry:
        """The lab file's entry, or one with all the defaults."""
        if isinstance(self.entry, kind):
            return self.entry
        keys = {"platform": self.platform.name, "engine": self.engine}
        if needed := [
            key for key, each in kind.model_fields.items() if each.is_required() and key not in keys
        ]:
            raise ConfigError(f"{self.name} needs a device of the lab file, with {', '.join(needed)}")
        return kind.model_validate(keys)


@dataclass(frozen=True)
class Execution:
    """What one run of a segment gave."""

    outputs: list[Array]
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Figures such as `sram_bytes`. The name of one that was not measured starts with `estimated_`."""

    unwritten: Mapping[int, int] = field(default_factory=dict)
    """By output index, how many values the device never wrote. Outputs that are whole have no entry."""

    unchanged: frozenset[int] = frozenset()
    """Outputs that hold what lay there before the run, such as an input. If wrong, they were not written."""

    device: str = ""
    """Its name in the lab file, or a GPU's name and driver, with "software" or "CPU" where it was no GPU."""

    resets: int = 0
    """How often the device reset itself on the way, so that the inference started over."""


@dataclass(frozen=True)
class Cost:
    """A compiler's figures for an operator, or for all those of a layer."""

    estimated_cycles: int = 0
    sram_bytes: int = 0
    """All that is in use while it runs, so also what waits there for later operators."""

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.estimated_cycles + other.estimated_cycles, max(self.sram_bytes, other.sram_bytes))


@dataclass(frozen=True)
class Artifact:
    """The file that ships for a segment. Its inputs and outputs are the segment's ports, in order."""

    data: bytes
    suffix: str
    """What follows the model's name in the file's."""

    compiler: Mapping[str, Any] | None = None
    """For the manifest, in JSON's types: what compiled it, how, and what it needs of the device."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `deploy` with which any engine of the platform runs it as it was compiled."""

    on_cpu: Sequence[Refusal] = ()
    """The operators that the compiler has left to the device's CPU."""

    metrics: Mapping[str, float] = field(default_factory=dict)


def require_inputs(segment: Segment, inputs: Sequence[Array]) -> None:
    """Devices read the bytes whatever their type, so a slip would pass unseen."""
    for port, array in zip(segment.inputs, inputs, strict=True):
        if (array.dtype, array.shape) != (port.device_dtype, port.shape):
            raise ValueError(
                f"input '{port.name}' is {array.dtype}{list(array.shape)}, "
                f"but the program takes {port.device_dtype}{list(port.shape)}"
            )


class Engine(ABC):
    """One way to run a segment. Making one starts nothing, and touches no device."""

    lab_keys: ClassVar[str | type[Entry]] = "hilt.targets.lab.entries:Entry"
    """The class of its entry in a lab file, or "module:Class" if that should import late."""

    worker_modules: ClassVar[tuple[str, ...]] = ()
    """What a check will need in the worker process."""

    is_supervised: ClassVar[bool] = False
    """Whether it gets retries and health checks even where it is no device of a lab."""

    description: str
    """What really runs, in a few words."""

    capabilities: Capabilities
    fidelity: Fidelity = Fidelity.SOFTWARE

    is_reference: bool = False
    """Whether it is itself the host reference of what it runs."""

    runs_npu_model: bool = False
    """Whether its NPU is hilt's model of one."""

    runs_in_worker: bool = False
    """Whether it computes in the worker process, and keeps nothing of a run but a segment's state."""

    runtime: str = ""
    """The name of the user's own, if that runs each file whole, with its operators for the CPU."""

    runs_lowered: bool = True
    """Whether it takes what hilt lowers, as the model of a health check is. If not, it has a `probe`."""

    _states: dict[object, Any] | None = None
    """In an engine that keeps state: by a segment's identity, a mapping with what its last run left."""

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        self.spec, self.name = spec, spec.name

    @classmethod
    def entry_type(cls) -> type[Entry]:
        try:
            found: type[Entry] = resolve_name(cls.lab_keys) if isinstance(cls.lab_keys, str) else cls.lab_keys
        except (Exception, SystemExit) as error:
            raise UnusablePlatform(
                f"the lab keys {cls.lab_keys} cannot be imported ({error}); install their package again"
            ) from error
        return found

    @property
    def settings(self) -> Mapping[str, Any]:
        """The lab keys that decide how it compiles, with their defaults filled in."""
        return {}

    @property
    def layout(self) -> object:
        """Equal for devices that get the same compiled segment, and so can take over each other's state."""
        return self.spec.engine

    def require_tools(self) -> None:  # noqa: B027  (most need none)
        """Raise a ConfigError, with the cure, for a missing program."""

    def examine(self) -> str | None:
        """What its simulator says of itself, for `hilt doctor`. Raises if that shows something missing."""
        return None

    def probe(self) -> str:
        """What shows that it works, without a model. Raises a DeviceError if it does not."""
        raise NotImplementedError

    def compiler_options(self, sram_bytes: int | None, flags: Sequence[str]) -> CompilerOptions | None:
        """What the user asks of its compiler, as segments carry it. None if it has no use for that."""
        return None

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        """Do what `run` will need and the device is not needed for. Returns the compiler's figures.

        What it cannot run, it refuses here with an UnsupportedModel, so that the host can take those nodes.
        """
        return {}

    def costs(self, segment: Segment) -> Mapping[tuple[str, str], Cost] | None:
        """By the name and op of each layer that costs anything. None if no compiler tells."""
        return None

    def hashes(self, segment: Segment) -> Mapping[str, str]:
        """Short ones, of the "stream" that it compiles this to and of its "firmware", if it has such."""
        return {}

    def artifact(self, segment: Segment) -> Artifact:
        """What `save` writes. It touches no device."""
        from .formats import format_of

        return Artifact(segment.data, f".{format_of(segment).suffix}")

    @abstractmethod
    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        """Compile `program` if it needs that, and run it once.

        A segment with state goes on from its last run on this engine, whatever else ran in between.
        A run that raises leaves the state as it was.
        """

    def state_of(self, segment: Segment) -> Mapping[Any, bytes]:
        """Empty for a segment that has none, or has not run."""
        return dict((self._states or {}).get(segment.identity, {}))

    def set_state(self, segment: Segment, state: Mapping[Any, bytes]) -> None:
        """Go on from the `state_of` an engine that compiles alike."""
        if self._states is not None:
            self._states.pop(segment.identity, None)
            if state:
                self._states[segment.identity] = dict(state)

    def lanes(self) -> Sequence[Engine]:
        """One for each thread that may run a segment without state at the same time. None needs closing."""
        from hilt.passes.base.lanes import usable_cores

        return [self] * (usable_cores() if self.runs_in_worker else 1)

    def recall(self, device: str) -> None:  # noqa: B027
        """Take the device that an `Execution` has named for the one that ran last."""

    def staying(self) -> AbstractContextManager[None]:
        """While in this, programs run on the device that ran the last one."""
        return nullcontext()

    def expecting(self, outputs: Sequence[Array]) -> AbstractContextManager[None]:
        """While in this, a device on a slow link may send only a digest of an output that is as given."""
        return nullcontext()

    def witness(self) -> Engine | None:
        """hilt's model of the NPU that ran last, compiling alike, if that is another engine."""
        return None

    def must_equal_witness(self, segment: Segment) -> bool:
        """Whether its witness is an independent and exact judge of that segment."""
        return not self.runs_npu_model

    def release(self) -> None:  # noqa: B027
        """Let go of whatever keeps others from the device. The next run takes it again. Never raises."""

    def take_log(self) -> str:
        """What its simulator or board has printed since the last call."""
        return ""

    def close(self) -> None:  # noqa: B027  (engines that hold nothing need not override it)
        """Release the device."""
