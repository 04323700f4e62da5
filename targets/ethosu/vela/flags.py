"""The flags of Vela's that hilt must know of: those that it cannot allow, and those that name files.

Vela's own parser judges all of them afterwards. This one is argparse too, so it reads each spelling alike.
"""

import argparse
import codecs
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path, PurePath
from typing import NoReturn

from hilt.passes.base.errors import ConfigError

from ..npu import Npu

Files = tuple[tuple[str, str], ...]
"""The name and text of each configuration file."""

_MAX_FILE_BYTES = 1 << 20

_COMPILES_NOTHING = "it makes Vela stop before it compiles; give it to the `vela` command itself"
_WRITES_FILES = "hilt keeps none of Vela's files; for those, run the `vela` command itself"
_ONE_ARENA = "hilt runs only COP1 streams, whose inputs and outputs lie in the arena; leave it out"
_LEGACY = "it is for Vela's legacy core, which hilt does not use; leave it out"
_REFUSED = {
    "--help": _COMPILES_NOTHING,
    "-h": _COMPILES_NOTHING,
    "--version": _COMPILES_NOTHING,
    "--api-version": _COMPILES_NOTHING,
    "--list-config-files": _COMPILES_NOTHING,
    "--list-configs": _COMPILES_NOTHING,
    "--supported-ops-report": _COMPILES_NOTHING,
    "--output-dir": _WRITES_FILES,
    "--enable-debug-db": _WRITES_FILES,
    "--separate-io-regions": _ONE_ARENA,
    "--debug-force-legacy-core": _LEGACY,
    "--recursion-limit": _LEGACY,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"compiler_flags: {message}; `vela --help` lists the flags")


def split_flags(flags: Sequence[str], npu: Npu) -> tuple[list[str], list[str]]:
    """What the `--config`s name, and the other words. Raises a ConfigError for a flag that is not allowed."""
    if not flags:
        return [], []
    fixed = {
        "--accelerator-config": (npu.name, f"the target has an {npu.name}; choose the NPU with --target"),
        "--output-format": ("tflite", "hilt reads the stream from Vela's TFLite output; leave it out"),
        "--cop-format": ("COP1", _ONE_ARENA),
    }
    parser = _Parser(add_help=False)
    for flag in (*fixed, "--config"):
        parser.add_argument(flag, dest=flag, action="append", default=[])
    for flag in _REFUSED:
        parser.add_argument(flag, dest=flag, nargs="?", const="")
    namespace, others = parser.parse_known_args(flags)
    given = vars(namespace)
    for flag, reason in _REFUSED.items():
        if given[flag] is not None:
            raise ConfigError(f"compiler_flags: {flag} is not allowed: {reason}")
    for flag, (only, reason) in fixed.items():
        for value in set(given[flag]) - {only}:
            raise ConfigError(f"compiler_flags: {flag}={value} is not allowed: {reason}")
    if "--" in flags:
        raise ConfigError("compiler_flags: -- is not allowed: hilt gives Vela the network; leave it out")
    return given["--config"], others


def sets_arena_size(flags: Sequence[str]) -> bool:
    """For flags that Vela has accepted, so that no abbreviation is ambiguous."""
    names = (word.partition("=")[0] for word in flags)
    return any(name.startswith("--a") and "--arena-cache-size".startswith(name) for name in names)


def only_choose_memory_mode(flags: Sequence[str]) -> bool:
    """Also for no flags at all."""
    if not flags:
        return True
    parser = _Parser(add_help=False)
    parser.add_argument("--memory-mode")
    return not parser.parse_known_args(flags)[1]


def with_files_read(flags: Sequence[str], npu: Npu, folder: Path = Path()) -> tuple[tuple[str, ...], Files]:
    """Flags that name their files without a folder, and those files. Nothing else reads a flag's file.

    So keys and bundles hold no path of this machine. Relative paths start at `folder`.
    """
    paths, others = split_flags(flags, npu)
    texts: dict[str, str] = {}
    for path in paths:
        name, text = _read(path, folder)
        texts[f"{len(texts) + 1}/{name}" if name in texts else name] = text
    return (*(f"--config={name}" for name in texts), *others), tuple(texts.items())


def _read(given: str, folder: Path) -> tuple[str, str]:
    parts = PurePath(given).parts
    if PurePath(given).suffix != ".ini":
        raise ConfigError(f"compiler_flags: --config={given} must name a file that ends in .ini, as for Vela")
    try:
        # Vela looks for FOLDER/NAME.ini among its own files.
        if len(parts) == 2 and given[0] not in "./~":
            shipped = files("ethosu").joinpath("config_files").joinpath(parts[0]).joinpath(parts[1])
            if shipped.is_file():
                return "/".join(parts), shipped.read_text(encoding="utf-8")
        path = (folder / os.path.expanduser(given)).absolute()  # noqa: PTH111  (an unknown user is no error)
        if not path.is_file():
            raise ConfigError(f"compiler_flags: there is no file {path}; check the path after --config")
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ConfigError(f"compiler_flags: {path} is too large for a configuration file; check the path")
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"compiler_flags: cannot read {given}: {error.strerror}; check the path") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only a comment has a use for more than ASCII.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return path.name, text.replace("\r\n", "\n")
