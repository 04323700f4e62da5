"""Who the host is, and who the user is. Nothing here prompts, and nothing writes to known_hosts."""

import os
import shlex
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import paramiko
from paramiko.agent import AgentSSH

from hilt.targets.errors import DeviceError

from .ssh_config import HostConfig, openssh

_AGENT_S = 10


class _Known(NamedTuple):
    file: Path
    marker: str
    kind: str
    base64: str


class KnownKeys:
    def __init__(self, config: HostConfig) -> None:
        self._config = config
        self._lines = [line for file in config.known_hosts for line in _find(config.key_name, file)]
        self._trusted = [line for line in self._lines if not line.marker]

    def known_first(self, algorithms: Sequence[str]) -> list[str]:
        """A host has several keys, and shows the one that the client prefers."""
        kinds = {line.kind for line in self._trusted}
        return sorted(
            algorithms, key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in kinds
        )

    def check(self, key: paramiko.PKey) -> None:
        name, shown = self._config.key_name, f"{key.get_name()} {key.fingerprint}"
        matches = [line for line in self._lines if line.base64 == key.get_base64()]
        for line in matches:
            if line.marker == "@revoked":
                raise DeviceError(f"the host key of {name} ({shown}) is revoked in {line.file}. Replace it.")
        if any(not line.marker for line in matches):
            return
        if self._trusted:
            file = self._trusted[0].file
            raise DeviceError(
                f"the host key of {name} has changed: it is now {shown}, which is not the one in {file}. "
                "Another machine may be answering. If the host's owner confirms that key, run "
                f"`{shlex.join(['ssh-keygen', '-R', name, '-f', str(file)])}`, then `{self._config.command}`."
            )
        files = ", ".join(map(str, self._config.known_hosts))
        raise DeviceError(
            f"the host key of {name} is unknown: {shown} is in none of {files}. Confirm it with the host's "
            f"owner, then run `{self._config.command}` once and accept it, or add it to known_hosts."
            + (" hilt reads no host certificates, so it needs the key itself." if self._lines else "")
        )


def _find(name: str, file: Path) -> Iterator[_Known]:
    if file.is_file():
        for line in openssh("ssh-keygen", "-F", name, "-f", str(file)).stdout.splitlines():
            words = line.split() if line.lstrip().startswith("@") else ["", *line.split()]
            if len(words) >= 4 and not line.startswith("#"):
                yield _Known(file, words[0], words[2], words[3])


def log_in(transport: paramiko.Transport, config: HostConfig) -> None:
    notes: list[str] = []
    with ExitStack() as stack:
        for source, key in _keys(config, stack, notes):
            try:
                transport.auth_publickey(config.user, key)
            except paramiko.SSHException as error:
                refused = isinstance(error, paramiko.AuthenticationException)
                notes.append(f"{source}: {'refused' if refused else error}")
                if not transport.is_active():
                    notes.append("the host hung up; with many keys, set IdentityFile and IdentitiesOnly")
                    break
            else:
                if transport.is_authenticated():
                    return
                notes.append(f"{source}: accepted, but the host wants a second factor")
    raise DeviceError(
        f"cannot log in as {config.user} ({'; '.join(notes) or 'no key found'}). hilt asks for no password: "
        f"set IdentityFile or use ssh-add, so that `{config.command}` works without a prompt."
    )


def _keys(config: HostConfig, stack: ExitStack, notes: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    """The SSH agent's keys, those that the configuration names first, and then the key files."""
    files: dict[str, paramiko.PKey] = {}
    named: set[str] = set()
    for path in config.identities:
        with suppress(OSError):
            public = path if path.suffix == ".pub" else Path(f"{path}.pub")
            named.update(public.read_text(errors="replace").split()[1:2])
        if path.suffix != ".pub" and path.exists():
            try:
                files[str(path)] = paramiko.PKey.from_path(path)
            except Exception as error:  # paramiko passes on whatever its cryptography library raises.
                notes.append(f"{path}: unusable, perhaps for its passphrase ({error})")
    named.update(key.get_base64() for key in files.values())
    for held in sorted(_agent_keys(config, stack, notes), key=lambda key: key.get_base64() not in named):
        if held.get_base64() in named or config.get("identitiesonly") != "yes":
            yield f"the SSH agent's {held.fingerprint}", held
    yield from files.items()


def _agent_keys(config: HostConfig, stack: ExitStack, notes: list[str]) -> Sequence[paramiko.PKey]:
    setting = config.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    is_variable = setting == "SSH_AUTH_SOCK" or setting.startswith("$")
    path = os.environ.get(setting.lstrip("$")) if is_variable else config.get("identityagent")
    if not path:
        return ()
    # paramiko's own Agent knows no IdentityAgent, and waits for ever.
    agent, channel = AgentSSH(), stack.enter_context(socket.socket(socket.AF_UNIX))
    channel.settimeout(_AGENT_S)
    try:
        channel.connect(str(Path(config.expand(path)).expanduser()))
        agent._connect(channel)  # type: ignore[attr-defined]
    except (OSError, paramiko.SSHException) as error:
        notes.append(f"the SSH agent at {path}: {error}")
    return agent.get_keys()
