"""The monitor's sources, laid out for a port to another board: what `hilt firmware` writes."""

from pathlib import Path

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import ConfigError

from ..system import System
from .build import SOURCES, build_id, macros, memory_block

_MARK = "Written by `hilt firmware`, which replaces this file. Keep your changes in port.c and memory.ld."
_FOLDERS = {
    "CMakeLists.txt": ".",
    "hilt.h": "include",
    "startup.c": "standalone",
    "firmware.ld": "standalone",
}
_NOT_THE_LIBRARYS = ("port.c", "semihosting.c")


def export_firmware(folder: Path, example: System) -> list[Path]:
    """Returns the user's own files that were there already, and are left as they are."""
    library = {folder / path: text for path, text in _library(build_id(example)).items()}
    users = {folder / "port.c": _port(example), folder / "memory.ld": memory_block(example)}
    try:
        for path in library:
            if path.exists() and not (path.is_file() and _MARK.encode() in path.read_bytes()):
                raise ConfigError(f"{path} is not hilt's, and would be replaced; choose a new folder")
        kept = [path for path in users if path.exists() or path.is_symlink()]
        for path, text in (library | {path: users[path] for path in users if path not in kept}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write the firmware to {folder}: {error}; choose another folder") from None
    return kept


def _library(build: str) -> dict[Path, str]:
    files = {}
    for source in sorted(SOURCES.iterdir()):
        if source.suffix in (".c", ".h", ".ld", ".txt") and source.name not in _NOT_THE_LIBRARYS:
            mark = f"# {_MARK}" if source.suffix == ".txt" else f"/* {_MARK} */"
            text = source.read_text(encoding="utf-8").replace(f'"{"0" * len(build)}"', f'"{build}"')
            files[Path(_FOLDERS.get(source.name, "src"), source.name)] = f"{mark}\n{text}"
    return files


def _port(system: System) -> str:
    defined = "".join(f"#define {name} {value}\n" for name, value in macros(system).items())
    return (
        (SOURCES / "port.c").read_text(encoding="utf-8").replace("#define UART(", f"{defined}\n#define UART(")
    )
