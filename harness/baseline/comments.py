"""The comments that users add to a baseline, which an update keeps and tomllib drops."""

import re
import tomllib
from collections import defaultdict

Comments = dict[tuple[str, ...], list[str]]
"""By what they stand above, beside or within: ("version",), (engine,), (engine, test), or () for the end."""

_STRING = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_KEY = rf"{_STRING}|[A-Za-z0-9_-]++"
_CODE = re.compile(rf"""(?:{_STRING}|[^#"'])*+""")
_TABLE = re.compile(rf"\s*\[\s*({_KEY})\s*\]")
_ENTRY = re.compile(rf"\s*({_KEY})\s*=")


def comments_in(text: str) -> Comments:
    """`text` is a valid baseline. Only its keys are strings, so no string spans lines."""
    comments: Comments = defaultdict(list)
    waiting: list[str] = []
    table: tuple[str, ...] = ()
    place: tuple[str, ...] = ()
    for line in text.split("\n"):
        if header := _TABLE.match(line):
            place = table = (_unquoted(header[1]),)
        elif entry := _ENTRY.match(line):
            place = (*table, _unquoted(entry[1]))
        comment = _CODE.sub("", line, count=1)
        waiting += [comment] if comment else []
        if waiting and line.strip() != comment.strip():
            comments[place] += waiting
            waiting = []
    comments[()] += waiting
    return dict(comments)


def _unquoted(key: str) -> str:
    return next(iter(tomllib.loads(f"{key} = 0")))
