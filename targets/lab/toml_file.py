"""Reading a TOML file that a person wrote, and saying what is wrong with a key."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic_core import ErrorDetails

from hilt.passes.base.errors import ConfigError

from .redaction import MASK

MAX_BYTES = 1 << 20

_KEY_OR_WORD = re.compile(r"""(^\s*\w+\s*=)|[^\s"'\u2018-\u201f\[\]{},\\]+""")


def read_toml(path: Path, kind: str, version: int, *, has_secrets: bool = False) -> dict[str, Any]:
    """The file's keys but `version`, which is optional. `kind` is such as "lab file"."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes, so it is no {kind}")
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read the {kind} {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        cure = "write / between folders" if "\\" in str(error) else "text goes in straight quotes"
        line = _quoted_line(text, error, has_secrets)
        raise ConfigError(f"{path} is not valid TOML: {error}; {cure}{line}") from None
    if (given := table.pop("version", version)) != version or isinstance(given, bool):
        raise ConfigError(
            f"{path}: version: this hilt reads version {version}, not {given!r}; fix it or upgrade hilt"
        )
    return table


def with_paths_from(folder: Path, flags: Iterable[str]) -> list[str]:
    """A word, or the value of a `--flag=value`, that names a file in `folder` becomes that file's path."""
    words = []
    for word in flags:
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        is_file = os.path.isfile(path := (folder / value).absolute())  # noqa: PTH113  (a long word is no error)
        words.append(f"{flag}{equals}{path}" if is_file else word)
    return words


def _quoted_line(text: str, error: Exception, has_secrets: bool) -> str:
    """Escaped, so that curly quotes and no-break spaces show."""
    found = re.search(r"at line (\d+), column \d+\)$", str(error))
    if not found:
        return ""
    line = text.split("\n")[int(found[1]) - 1][:200]
    if has_secrets:  # Only the key and the punctuation that TOML reads are kept.
        line = re.sub(_KEY_OR_WORD, lambda part: part[1] or MASK, line)
    return "\n  " + ascii(line)


def explain(error: ErrorDetails, owner: str, keys: Collection[str], *, quotes_value: bool = True) -> str:
    """The fault and its cure. `owner`, such as "this engine", is the table that may have `keys`."""
    if error["type"] == "extra_forbidden":
        close = get_close_matches(str(error["loc"][-1]).lower(), keys, n=1)
        cure = f"did you mean '{close[0]}'?" if close else f"{owner} has {', '.join(keys)}"
        return f"unknown key; {cure}"
    if error["type"] == "missing":
        return f"missing; {owner} needs it"
    if error["type"] in ("string_too_short", "too_short"):
        return "empty; give it a value"
    fault = error["msg"].removeprefix("Value error, ")
    return f"{fault}, not {error['input']!r}" if quotes_value else fault
