"""The first code that runs on a host, sent as text: it installs the agent's files and starts the server.

Any Python 3 can parse it, so that an old one gets a clear refusal.
"""

import importlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

_KEEP_S = 30 * 86400


def private_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hilt-agent"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise OSError(str(folder) + " belongs to another user")
    folder.chmod(0o700)
    return folder


def _install(code: Path, files: "dict[str, str]") -> None:
    """File by file, each atomically. The folder is named by its content, so all writers agree."""
    package = code / "hilt_agent"
    package.mkdir(parents=True, exist_ok=True)
    os.utime(str(code))
    for name, text in files.items():
        if not (package / name).is_file() or (package / name).read_bytes() != text.encode():
            descriptor, partial = tempfile.mkstemp(dir=str(package))
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(text.encode())
                Path(partial).replace(package / name)
            finally:
                Path(partial).unlink(missing_ok=True)


def _remove_unused(versions: Path) -> None:
    for code in versions.iterdir():
        try:
            if re.fullmatch("[0-9a-f]{32}", code.name) and time.time() - code.stat().st_mtime > _KEEP_S:
                shutil.rmtree(str(code))
        except OSError:  # Another agent came first.
            continue


def main() -> None:
    if sys.version_info < (3, 8):  # noqa: UP036
        sys.exit("Python " + sys.version.split()[0] + " is too old: the agent needs 3.8 or newer.")
    setup = json.loads(sys.stdin.buffer.readline())
    try:
        code = private_folder() / "code" / setup["digest"]
        _install(code, setup["files"])
    except OSError as error:
        sys.exit("Cannot install the agent (" + str(error) + "). Set XDG_CACHE_HOME to a folder of your own.")
    _remove_unused(code.parent)
    sys.path.insert(0, str(code))
    importlib.import_module("hilt_agent.server").serve(setup)


if __name__ == "__main__":
    main()
