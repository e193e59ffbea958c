"""Compiled kernels on disk, shared safely by many processes on unlike machines.

An entry is named by the hash of its text and target and starts with the hash of its contents, so
a damaged entry is compiled again. A cache that cannot be written only costs time.
"""

import contextlib
import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from pydslash.errors import as_path


def directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return as_path(os.environ.get("PYDSLASH_CACHE") or f"{base}/pydslash")


def describe() -> str:
    folder = directory()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{folder}, which cannot be written ({error.strerror}): set PYDSLASH_CACHE"
    return str(folder)


def _path(name: str, key: str) -> Path:
    return directory() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def read(name: str, key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = _path(name, key).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def write(name: str, key: str, contents: bytes) -> None:
    path = _path(name, key)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            draft.write_bytes(hashlib.sha256(contents).digest() + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def cached(name: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the cache if `key` has been built before."""
    if (contents := read(name, key)) is None:
        write(name, key, contents := build())
    return contents
