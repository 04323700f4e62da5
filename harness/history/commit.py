"""The commit that a run is made from."""

import subprocess
from pathlib import Path

_ANSWER_S = 10


def commit_of(folder: Path) -> str:
    """With "-dirty" after it if a tracked file differs. Empty outside a Git checkout."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()
