"""What the user's `ssh` would do for a destination. OpenSSH's own tools read its files; neither connects."""

import getpass
import os
import re
import shlex
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hilt.targets.errors import DeviceError

_TOOL_S = 15
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@\\-]*)@)?"
    r"(?:(?P<name>\w[\w.+-]*)|\[(?P<address>[\w:.%][\w:.%+-]*)\])(?::(?P<port>\d{1,5}))?"
)


@dataclass(frozen=True)
class HostConfig:
    alias: str
    command: str
    """The `ssh` command that goes there, for messages."""

    options: dict[str, list[str]]

    def get(self, key: str) -> str | None:
        value = self.options.get(key, ["none"])[0]
        return None if value == "none" else value

    def number(self, key: str) -> int:
        return int(self.get(key) or 0)

    @property
    def hostname(self) -> str:
        return self.options["hostname"][0]

    @property
    def user(self) -> str:
        return self.options["user"][0]

    @property
    def key_name(self) -> str:
        """Its name in known_hosts."""
        port = self.number("port")
        return self.get("hostkeyalias") or (self.hostname if port == 22 else f"[{self.hostname}]:{port}")

    @property
    def known_hosts(self) -> list[Path]:
        # ssh prints them on one line without quotes, so a space counts only before the start of a path.
        lines = (self.get(key) for key in ("userknownhostsfile", "globalknownhostsfile"))
        return [Path(name).expanduser() for line in lines if line for name in re.split(r" (?=[/~])", line)]

    @property
    def identities(self) -> list[Path]:
        return [Path(self.expand(name)).expanduser() for name in self.options.get("identityfile", [])]

    def expand(self, text: str) -> str:
        tokens = {
            "%%": "%",
            "%d": str(Path.home()),
            "%h": self.hostname,
            "%k": self.get("hostkeyalias") or self.alias,
            "%L": socket.gethostname().partition(".")[0],
            "%l": socket.gethostname(),
            "%n": self.alias,
            "%p": str(self.number("port")),
            "%r": self.user,
        }
        if "%u" in text:
            tokens["%u"] = getpass.getuser()
        return re.sub("%.", lambda token: tokens.get(token[0], token[0]), text)


def look_up(destination: str) -> HostConfig:
    if not (parts := _DESTINATION.fullmatch(destination)):
        raise DeviceError(
            f"{destination!r} is no SSH destination. Set `ssh` to [USER@]HOST[:PORT] or an alias of "
            "~/.ssh/config, with an IPv6 address in square brackets."
        )
    alias, arguments = parts["name"] or parts["address"], []
    for flag, value in (
        ("-F", os.environ.get("HILT_SSH_CONFIG")),
        ("-l", parts["user"]),
        ("-p", parts["port"]),
    ):
        arguments += [flag, value] if value else []
    done = openssh("ssh", "-G", *arguments, alias)
    if done.returncode:
        raise DeviceError(f"ssh rejects its configuration; correct it:\n{done.stderr.strip()}")
    options: dict[str, list[str]] = {}
    for line in done.stdout.splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return HostConfig(alias, shlex.join(["ssh", *arguments, alias]), options)


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="surrogateescape", timeout=_TOOL_S
        )
    except OSError as error:
        raise DeviceError(
            f"cannot run `{argv[0]}`, which reads your SSH settings ({error.strerror}). Install OpenSSH's "
            "client on this machine (Debian: openssh-client)."
        ) from error
    except subprocess.TimeoutExpired as error:
        raise DeviceError(f"`{shlex.join(argv)}` did not end within {_TOOL_S} s.") from error
