"""Prepared forms on disk. Whatever goes wrong here costs a recompile and nothing else.

An entry is a checksum and a pickle that holds machine code, so it is read only if nobody else could have written it.
"""

import contextlib
import functools
import hashlib
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

log = logging.getLogger("nnloop")

MAX_CACHE_BYTES = 2**30
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITABLE_BY_OTHERS = 0o022


def default_folder() -> Path:
    return Path(os.environ.get("NNLOOP_CACHE_DIR") or platformdirs.user_cache_dir("nnloop")) / "prepared"


@functools.cache
def code_fingerprint() -> str:
    """Changes with our version, with any edit to our files, and with what they stand on."""
    import llvmlite

    root = Path(__file__).resolve().parents[2]
    files = sorted(
        path
        for part in ("protocol", "device", "runtime")
        for path in (root / part).rglob("*")
        if path.suffix in (".py", ".toml")
    )
    digest = hashlib.sha256(repr((sys.version, np.__version__, llvmlite.__version__)).encode())
    for path in files:
        with contextlib.suppress(FileNotFoundError):  # an editor's temporary file
            digest.update(path.read_bytes())
    return digest.hexdigest()


class DiskCache:
    def __init__(self, folder: Path, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_uid != os.getuid() or status.st_mode & _WRITABLE_BY_OTHERS:
                    return None
                checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            log.debug("the cache entry %s is corrupt", path)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used entries go first
        return content

    def put(self, key: str, content: bytes) -> None:
        if len(content) > self._max_bytes:
            return
        try:
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(dir=self._folder, prefix="partial-")
            try:
                with open(descriptor, "wb") as file:
                    file.writelines((_checksum(key, content), content))
                os.replace(partial, self._path(key))
            finally:
                Path(partial).unlink(missing_ok=True)
            self._trim()
        except OSError as error:
            log.debug("cannot write to the cache: %s", error)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()

    def _trim(self) -> None:
        entries = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another process trims too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        room = self._max_bytes
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()
