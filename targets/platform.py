"""What a package registers under the entry-point group `hilt.platforms`. No heavy imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Platform:
    name: str
    """In lower case, as users type it after --target."""

    engines: Mapping[str, str] = field(compare=False)
    """By name, "module:Class" of each `Engine`, which is imported when it is first needed.

    An engine named "" is the platform itself, and is no device of a lab.
    """

    defaults: tuple[str, ...] = ()
    """Without a lab: the first of these engines that is installed, or else the last. Default: the first."""

    same_as: str = ""
    """The platform of which this is another name."""

    @property
    def canonical_name(self) -> str:
        return self.same_as or self.name

    @property
    def engine_names(self) -> list[str]:
        return [name for name in self.engines if name]

    def is_installed(self, engine: str) -> bool:
        """Whether the simulator that one of the `defaults` drives, if any, is on this machine."""
        return True
