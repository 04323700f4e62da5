"""The zip of a bundle. Members are only ever read into memory, so no name in it can lead to a file."""

import hashlib
import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from hilt.passes.base.errors import InputError

MANIFEST = "manifest.json"
MAX_BYTES = 2**31
MAX_MANIFEST_BYTES = 2**24
MAX_MEMBERS = 20_000


class Damaged(Exception):
    """What is wrong with a bundle, as a clause."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def pack(members: Mapping[str, bytes]) -> bytes:
    sizes = [len(data) for data in members.values()]
    if excess := _excess(sizes, len(members[MANIFEST])):
        raise InputError(f"{excess}; check a part of the model, or smaller inputs")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o100644 << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def _excess(sizes: list[int], manifest_size: int) -> str | None:
    for what, size, limit in (
        ("members", len(sizes), MAX_MEMBERS),
        ("bytes when unpacked", sum(sizes), MAX_BYTES),
        ("bytes of manifest", manifest_size, MAX_MANIFEST_BYTES),
    ):
        if size > limit:
            return f"it has {size:,} {what}, and a bundle's limit is {limit:,}"
    return None


class Archive:
    """The members beside the manifest, which is in a folder if someone has zipped the bundle again."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members: dict[tuple[str, ...], zipfile.ZipInfo] = {}
        for info in archive.infolist():
            name = PureWindowsPath(info.filename)  # which takes either slash, and knows drives
            if name.anchor or ".." in name.parts:
                raise Damaged(f"the member {info.filename[:200]!r} points outside its folder")
            if not info.is_dir() and self._members.setdefault(name.parts, info) is not info:
                raise Damaged(f"it holds {info.filename[:200]!r} twice")
        manifests = [parts for parts in self._members if parts[-1:] == (MANIFEST,)]
        if len(manifests) > 1 or (not manifests and any(n.endswith(".zip") for n in archive.namelist())):
            raise InputError(f"{path} is an archive of bundles; unzip it, and replay one bundle's own zip")
        if not manifests:
            raise Damaged(f"it has no {MANIFEST}")
        self._folder = manifests[0][:-1]
        sizes = [info.file_size for info in archive.infolist()]
        if excess := _excess(sizes, self._members[manifests[0]].file_size):
            raise Damaged(excess)

    def read(self, name: str) -> bytes:
        info = self._members.get((*self._folder, *name.split("/")))
        if info is None:
            raise Damaged(f"its member {name[:200]!r} is missing")
        if info.flag_bits & 1:
            raise Damaged(f"{name!r} is encrypted, and hilt takes no password")
        # zipfile would unpack the other methods without a bound.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damaged(f"{name!r} is compressed with another method than Deflate")
        try:
            with self._archive.open(info) as member:
                return member.read(info.file_size + 1)
        except Exception as error:  # zipfile and zlib raise many kinds
            raise Damaged(f"{name!r} cannot be unpacked ({str(error)[:200] or 'it is cut off'})") from None


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Turns each `Damaged` in its block into an InputError."""
    try:
        with _open_zip(path) as archive:
            yield Archive(path, archive)
    except Damaged as cause:
        raise InputError(
            f"{path} is damaged, or is no replay bundle: {cause}; "
            "copy the original again, or rerun the failing test for a new one"
        ) from None


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a bundle's .zip, or zip an unpacked bundle again")
        if not path.is_file():
            raise InputError(f"{path} is not a file; check the path")
        return zipfile.ZipFile(path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its permissions") from None
    except Exception as error:  # zipfile raises many kinds
        raise Damaged(f"it is not a whole zip file ({str(error)[:200]})") from None
