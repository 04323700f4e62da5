"""The keys that every device of a lab file has. Each engine adds its own, in a subclass."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    field_validator,
)

from ..platform import Platform
from .redaction import MASK, Redactor, with_parts, without_password

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Port = Annotated[Text, AfterValidator(without_password)]
"""A device path or a pyserial URL."""
Command = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], Field(min_length=1)]
"""A program and its arguments. No shell reads it."""


DEFAULT_RETRIES = 2

ACQUIRED = "{acquired}"
"""In `serial` and `release`, the last line that `acquire` has printed."""

_acquired: dict[tuple[str, ...], str] = {}
"""That line, by the command. Entries are copied, and are made before their devices are borrowed."""


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, hide_input_in_errors=True)

    platform: Text
    engine: str
    retries: Annotated[int, Field(ge=0, le=10)] = DEFAULT_RETRIES
    """How often a program is run again after a DeviceError."""

    outage_timeout: Annotated[float, Field(ge=0, le=86_400)] | None = None
    """Seconds to wait for it to come back, when no other device can run."""

    lab: Text | None = None
    """The name of the lab that has it, for a validation's report."""

    _variables: dict[str, str] = PrivateAttr(default_factory=dict)
    """Text that came from the environment, and how the lab file writes it."""

    @classmethod
    def of(cls, keys: Mapping[str, Any], variables: Mapping[str, str]) -> Self:
        entry = cls.model_validate(keys)
        entry._variables.update(variables)
        return entry

    def plain(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The arguments of `of`, secrets and all."""
        return {key: getattr(self, key) for key in self.model_fields_set}, dict(self._variables)

    @property
    def redactor(self) -> Redactor:
        """For all text, and around all work, that has to do with this device."""
        literal = Redactor(self._variables).without_variables
        options = [literal(each) for each in self._options() if isinstance(each, str)]
        masked = with_parts((each, MASK) for each in options if each.lower() not in ("true", "false"))
        has_commands = any(isinstance(value, list) for value in vars(self).values())
        return Redactor(masked | self._variables, hides_frames=has_commands)

    @property
    def other_engine(self) -> str | None:
        """As "module:Class", if its keys ask for another than the one that its platform lists."""
        return None

    def with_files_read(self, platform: Platform, folder: Path) -> Self:
        """With what it needs of the files that its keys name. A ConfigError says "key: reason"."""
        return self

    def problem(self, platform: Platform) -> str | None:
        """What is wrong with a key on this platform, as "key: reason"."""
        return None

    def for_health_check(self) -> Self:
        """With deadlines that suit a small program."""
        return self

    def without_remedies(self) -> Self:
        """For a look at the device that must not reset or flash it."""
        return self

    def _options(self) -> list[object]:
        """Values that hilt only passes on to a tool, which may print them."""
        return []

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        yield from (("platform", self.platform), ("engine", self.engine))


class Hosted(BaseModel):
    """The keys of a device that may be on another machine."""

    ssh: Text | None = None
    """[USER@]HOST[:PORT], or an alias of ~/.ssh/config. Default: this machine."""

    python: Text | None = None
    """The interpreter there that runs hilt's agent. Default: python3, and on this machine hilt's own."""

    @field_validator("ssh")
    @classmethod
    def _without_password(cls, ssh: str | None) -> str | None:
        """hilt logs in only with keys."""
        return ssh and re.sub(r"(?s)^((?:ssh://)?+[^:@]*):.*@", r"\1@", ssh)


class SharedEntry(Entry, Hosted):
    """A device that has one user at a time."""

    lease_timeout: Annotated[float, Field(ge=0, le=86_400)] = 1800.0
    """Seconds to wait for it while others hold it."""

    acquire: Command | None = None
    release: Command | None = None
    """They borrow it from another lab system, once for the run, on the machine that starts the run."""

    def note_acquired(self, answer: str) -> None:
        _acquired[tuple(self.acquire or ())] = answer

    def as_acquired(self, text: str) -> str:
        return text.replace(ACQUIRED, _acquired.get(tuple(self.acquire or ()), ACQUIRED))

    def problem(self, platform: Platform) -> str | None:
        if bool(self.acquire) != bool(self.release):
            given, missing = ("acquire", "release") if self.acquire else ("release", "acquire")
            return f"{given}: it needs `{missing}` too"
        return super().problem(platform)

    @property
    def port(self) -> str | None:
        """The serial port by which it is leased, whatever a lab file calls the device."""
        return None

    @property
    def lease_name(self) -> str:
        """For one without a port: what tells it from the others on its machine."""
        return self.platform
