"""The case file that checks a saved folder."""

import json
from collections.abc import Mapping
from typing import Any

from ..case_files.reader import VERSION

SUFFIX = ".hilt.toml"


def case_file(platform: str, keys: Mapping[str, Any]) -> bytes:
    """It has no `platforms`, so that a run on the wrong target fails and is not skipped.

    The values are numbers, and words that hilt has made, so JSON and TOML spell them alike.
    """
    lines = [
        f"# Written by hilt. To check this folder, run: pytest FOLDER --target={platform}",
        *(f"{key} = {json.dumps(value)}" for key, value in {"version": VERSION, **keys}.items()),
    ]
    return "".join(f"{line}\n" for line in lines).encode()
