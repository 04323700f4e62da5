"""Keeps a lab device's secrets out of messages, logs and tracebacks. The plugin loads this file."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from urllib.parse import quote, unquote

MASK = "***"

_PLACEHOLDER = r"\$\{\w+\}"
_WORD_START = r"(?:(?<![^\W_])|(?<=[\d\[]m)|(?<=%\w\w)|(?<=\\\w)|(?<=\\x\w\w))"
"""Also after an escape that ends in a letter or digit: a terminal's colour, %2F, \\n or \\x0b."""

_DISTINCT = 8
"""From this length on, a secret is found inside a longer word too."""


class Redactor:
    """Replaces secrets in text.

    As a context manager, it does so in whatever is raised. That also loses its causes and the frames below
    the `with`, whose arguments and locals pytest can print.
    """

    def __init__(self, secrets: Mapping[str, str] | None = None, *, hides_frames: bool = False) -> None:
        """`secrets` maps each to the text that is shown in its place."""
        self._hides_frames = hides_frames or bool(secrets)
        self._shown = {
            spelling: shown for secret, shown in (secrets or {}).items() for spelling in _spellings(secret)
        }

    def __call__(self, text: str) -> str:
        # Tools change the letter case of host names.
        shown = {secret.lower(): each for secret, each in self._shown.items()}
        present = sorted(filter(text.lower().__contains__, shown), key=len, reverse=True)
        if not present:
            return text
        pattern = "|".join([*map(_pattern, present), f"(?P<kept>{_PLACEHOLDER})"])
        return re.sub(
            pattern, lambda found: found["kept"] or shown.get(found[0].lower(), MASK), text, flags=re.I
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, frames: TracebackType | None) -> None:
        if error is None or frames is None or not self._hides_frames:
            return
        error.args = tuple(self(each) if isinstance(each, str) else each for each in error.args)
        if isinstance(error, OSError) and isinstance(error.filename, str):
            error.filename = self(error.filename)
        error.__cause__ = error.__context__ = frames.tb_next = None

    def without_variables(self, text: str) -> str:
        """The part of a string that the lab file itself holds."""
        return re.sub(_PLACEHOLDER, " ", self(text))

    def output_of(self, command: Sequence[str], text: str) -> str:
        """Any word of an argument may be the password, and a tool may print it alone."""
        arguments = [*command[1:], *re.split(r"[\s=]", command[0], maxsplit=1)[1:]]
        literal = " ".join(map(self.without_variables, arguments))
        words = re.findall(r"[^\W_]+", f"{literal} {unquote(literal)}")
        glued = re.findall(r"(?<!\S)-\w(\S+)", literal)  # as in -pWORD
        logins = re.findall(r"""(?<![^\s:/='"])[^\s:/='"]+:[^\s@'"]+""", " ".join(arguments))
        masked = Redactor(dict.fromkeys({*arguments, *words, *glued, *logins}, MASK))(self(text))
        return re.sub(r"\*{3}[^\s{]*\*{3}", MASK, masked)  # with the punctuation between a password's words


def with_parts(values: Iterable[tuple[str, str]]) -> dict[str, str]:
    """These secrets with what is shown for them, and their parts, such as the host of USER@HOST.

    A number below 1000 is left out: it occurs in messages anyway, and replacing it there would give it away.
    """
    wholes = {value.strip(): shown for value, shown in values if not re.fullmatch(r"\s*\d{0,3}\s*", value)}
    parts = {part: shown for value, shown in wholes.items() for part in re.findall(r"[^\s:@=,]{4,}", value)}
    return parts | wholes


def without_password(address: str) -> str:
    """A port's URL without its USER:PASSWORD@, which pyserial ignores."""
    return re.sub(r"(?s)^(?:(\s*\w+://).*|[^/]*:.*)@", r"\1", address)


def _spellings(secret: str) -> Iterator[str]:
    """As it is, and as in a Python string, a URL and HTTP's basic authentication."""
    if any(map(str.isalnum, secret)):
        data = secret.encode(errors="replace")
        yield from (secret, repr(secret)[1:-1], quote(data, safe=""), b64encode(data).decode())


def _pattern(secret: str) -> str:
    escaped = re.escape(secret)
    return escaped if len(secret) >= _DISTINCT else rf"{_WORD_START}{escaped}(?![^\W_])"
