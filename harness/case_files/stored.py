"""An array that is still in its file, and can be read whole or piece by piece."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array
from hilt.passes.frontends.files import first_line
from hilt.passes.frontends.inputs import MAX_DATA_BYTES

_LFS_POINTER = b"version https://git-lfs"
_OTHER_FORMATS = {
    "an image": ".bmp .gif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp",
    "a recording": ".flac .mp3 .ogg .wav",
    "text": ".csv .json .tsv .txt",
    "a pickle": ".pickle .pkl .pt .pth",
}


@dataclass(frozen=True)
class StoredArray:
    path: Path
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    is_fortran: bool = False
    member: str | None = None
    """Of an .npz."""

    @classmethod
    def from_npy(cls, path: Path, stream: IO[bytes], size: int, member: str | None = None) -> "StoredArray":
        """Reads only the header."""
        formats: Any = np.lib.format
        is_first_version = formats.read_magic(stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("Object arrays cannot be loaded, since they are pickles")
        if min(shape, default=0) < 0:
            raise ValueError("an axis has a negative length")
        if spare := size - stream.tell() - math.prod(shape) * dtype.itemsize:
            raise ValueError("more data follows the array" if spare > 0 else "the array is cut short")
        return cls(path, dtype, shape, stream.tell(), is_fortran, member)

    @property
    def size(self) -> int:
        """In bytes, with its header."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        with self._opened() as stream:
            return self._next(stream, self.shape, "F" if self.is_fortran else "C")

    def pieces(self, shape: tuple[int, ...], count: int) -> Iterator[Array]:
        """Its first values in C order, as `count` arrays of `shape`.

        They are read and not mapped, since mapped pages count towards the process's memory.
        """
        if self.is_fortran:  # in which each piece is spread over the whole file
            values = self.read().ravel()[: count * math.prod(shape)].reshape(count, *shape)
            yield from (values[index, ...] for index in range(count))
            return
        with self._opened() as stream:
            for _ in range(count):
                yield self._next(stream, shape, "C")

    def _next(self, stream: IO[bytes], shape: tuple[int, ...], order: Any) -> Array:
        check_size(f"what is read at once from {self.path}", size := math.prod(shape) * self.dtype.itemsize)
        data = stream.read(size)
        if self.dtype.kind == "b":
            return np.asarray(np.frombuffer(data, np.uint8).reshape(shape, order=order) != 0)
        array = np.frombuffer(data, self.dtype).reshape(shape, order=order)
        return array.astype(self.dtype.newbyteorder("="), copy=False)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with opened(self.path) as stream, ExitStack() as stack:
            if self.member is not None:
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(self.member))
            stream.read(self.offset)  # after a seek, zipfile would not check the member's checksum
            yield stream


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file; check the path")
        with path.open("rb") as stream:
            if (head := stream.read(len(_LFS_POINTER))) == _LFS_POINTER:
                raise InputError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
            _refuse_other_format(path, head)
            stream.seek(0)
            yield stream
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its permissions") from None
    except Exception as error:  # the parsers of headers and archives raise many kinds
        form, cure = (
            (".npz", "write it with numpy.savez")
            if is_archive(path)
            else (".npy", "write one array with numpy.save, or name a raw file *.bin")
        )
        raise InputError(
            f"{path} is not a whole {form} file of numbers ({first_line(error)}); {cure}"
        ) from None


def _refuse_other_format(path: Path, head: bytes) -> None:
    """None says how the model wants it scaled, cropped or resampled, so hilt does not guess."""
    suffix = path.suffix.lower()
    if suffix not in ("", ".bin", ".npy", ".npz") and not head.startswith(np.lib.format.MAGIC_PREFIX):
        kind = next((f"{kind}, " for kind, known in _OTHER_FORMATS.items() if suffix in known.split()), "")
        raise InputError(
            f"{path} is a {suffix} file, {kind}which hilt does not read; load it as your application does, "
            "and write the model's array with numpy.save, or name a raw file *.bin"
        )


def check_size(label: str, size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(f"{label} holds {size:,} bytes and the limit is 4 GiB; use less data")
