"""A path in a bucket, whose every request is tried again through an outage.

fsspec's own paths take an outage for a missing file, raise errors of each service's own kinds, read
brackets in a folder's name as a pattern, and on GCS list a whole subtree for a shallow glob.
"""

import errno
import fnmatch
import functools
import io
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any, Self, TypeVar

from upath.extensions import ProxyUPath

from jaxdepth.runtime import environment
from jaxdepth.runtime.errors import InputError, Unreachable, explain

T = TypeVar("T")
_PEEK, _BLOCK = 2**14, 2**23  # bytes: a file's first read often wants only its header
_FIRST_CONTACT = 10  # seconds; a bucket that has never answered is more likely a wrong address
_answered: set[str] = set()
_silent: set[str] = set()


class BucketPath(ProxyUPath):
    def request(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the file system on this path."""
        return self._patiently(lambda: getattr(self.fs, method)(self.path, *arguments, **options))

    def _patiently(self, request: Callable[[], T]) -> T:
        bucket, started, pause = f"{self.protocol}://{self.drive}", time.monotonic(), 0.25
        while True:
            try:
                answer = request()
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
                _answered.add(bucket)
                raise FileNotFoundError(errno.ENOENT, "", str(self)) from error
            except Exception as error:  # each service's library has its own kinds
                if _is_refusal(error):
                    raise InputError(
                        f"Cannot use {self}: {explain(error)} Check the name and your credentials."
                    ) from error
                limit = environment.number("JAXDEPTH_BUCKET_TIMEOUT")
                limit = limit if bucket in _answered else min(limit, _FIRST_CONTACT)
                if time.monotonic() - started > limit:
                    raise Unreachable(
                        f"Cannot reach {self}, after {limit} s of trying: {explain(error)}"
                    ) from error
                if bucket not in _silent:
                    _silent.add(bucket)
                    print(f"{bucket} does not answer. Trying for {limit} s.", file=sys.stderr)
                time.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, 10)
            else:
                _answered.add(bucket)
                _silent.discard(bucket)
                return answer

    def _kind(self) -> str | None:
        try:
            return self.request("info")["type"]
        except FileNotFoundError:
            return None

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return self._patiently(super().stat)

    def mkdir(self, *arguments: Any, **options: Any) -> None:
        """A bucket has no folders, and none is ever made here."""

    def read_bytes(self) -> bytes:
        return self.request("cat_file")

    def read_text(self, encoding: Any = "utf-8", errors: Any = None, newline: Any = None) -> str:
        return self.read_bytes().decode(encoding, errors or "strict")

    def write_bytes(self, data: bytes) -> int:
        self.request("pipe_file", data)
        return len(data)

    def write_text(self, data: str, *arguments: Any, **options: Any) -> int:
        return self.write_bytes(data.encode())

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self.request("rm_file")
        except FileNotFoundError:
            if not missing_ok:
                raise

    def open(self, mode: str = "r", *arguments: Any, **options: Any) -> IO[Any]:  # type: ignore[override]
        if mode != "rb":
            return super().open(mode, *arguments, **options)
        return io.BufferedReader(_Ranges(self))

    def iterdir(self) -> Iterator[Self]:
        for name in self.request("ls", detail=False):
            if name.rstrip("/") != self.path.rstrip("/"):  # a console's marker of the folder
                yield self / name.rstrip("/").rpartition("/")[2]

    def files(self) -> list[str]:
        """The names of all the files below it."""
        prefix = self.path.rstrip("/") + "/"
        found = (name for name in self.request("find") if name.startswith(prefix))
        return [name.removeprefix(prefix) for name in found if not name.endswith("/")]

    def glob(self, pattern: str, **options: Any) -> Iterator[Self]:
        """One level at a time."""
        first, _, rest = pattern.partition("/")
        if first == "**":
            files = list(map(PurePosixPath, self.files()))
            below = {each for file in files for each in (file, *file.parents[:-1])}
            yield from (self / str(each) for each in below if each.match(rest))
            return
        try:
            matches = [each for each in self.iterdir() if fnmatch.fnmatchcase(each.name, first)]
        except FileNotFoundError:
            return
        for each in matches:
            if not rest:
                yield each
            elif each.is_dir():
                yield from each.glob(rest)


def _is_refusal(error: Exception) -> bool:
    """Asking again would change nothing. gcsfs gives a status, or a plain OSError for 403."""
    status = getattr(error, "code", None)
    refused = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
    denied = isinstance(error, PermissionError) or str(error).startswith("Forbidden")
    invalid = isinstance(error, ValueError) or getattr(error, "errno", None) == errno.EINVAL
    return refused or denied or invalid or "Credentials" in type(error).__name__


class _Ranges(io.RawIOBase):
    """A file, fetched a range at a time."""

    def __init__(self, path: BucketPath) -> None:
        self._fetch, self.name = functools.partial(path.request, "cat_file"), str(path)
        self._size, self._at = int(path.request("info")["size"]), 0
        self._start, self._held = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        if not 0 <= self._at - self._start < len(self._held):
            onward = self._held and self._at == self._start + len(self._held)
            end = min(self._at + max(len(buffer), _BLOCK if onward else _PEEK), self._size)
            self._start, self._held = self._at, self._fetch(start=self._at, end=end)
        part = self._held[self._at - self._start : self._at - self._start + len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)
