"""Keeps a lab's addresses, commands and home folder out of what it sends back."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from hilt.targets.registry import TargetSpec

_PRIVATE_KEYS = (
    "ssh",
    "python",
    "serial",
    "mcc",
    "drive",
    "executable",
    "flash",
    "power_cycle",
    "mount",
    "unmount",
    "firmware",
    "acquire",
    "release",
)
_SHORTEST = 3
"""Anything shorter tells nothing, and would match all over."""


def scrubber(spec: TargetSpec) -> Callable[[str], str]:
    """Replaces a value of the lab file by its key, as in <serial>, and the home folder by ~."""
    public = {name for member in spec.members for name in (member.device, member.engine)}
    stand_ins = {str(Path.home()): "~"}
    for member in spec.members:
        stand_ins |= dict.fromkeys(_spellings("serial", getattr(member.entry, "port", None)), "<serial>")
        for key in _PRIVATE_KEYS:
            stand_ins |= dict.fromkeys(_spellings(key, getattr(member.entry, key, None)), f"<{key}>")
    private = [text for text in stand_ins if len(text) >= _SHORTEST and text not in public]
    if not private:
        return lambda text: text
    longest_first = "|".join(map(re.escape, sorted(private, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w-])(?:{longest_first})(?![\w-])")
    return lambda text: pattern.sub(lambda found: stand_ins[found[0]], text)


def _spellings(key: str, value: str | list[str] | None) -> Iterator[str]:
    if isinstance(value, list):
        yield from (shlex.join(value), " ".join(value), *(word for word in value if not word.isdecimal()))
    elif value:
        yield value
        if key == "ssh" or "://" in value:
            yield re.sub(r"^(\w+://)?(.*@)?|(:\d+)?([/?].*)?$", "", value)  # the host alone
        if key == "ssh" and "@" in value:
            yield value.rpartition("@")[0]
