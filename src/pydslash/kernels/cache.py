"""Compiled kernels on disk, shared safely by many processes on unlike machines.

An entry is named by the hash of its text and target and starts with the hash of its contents, so
a damaged entry is compiled again. A cache that cannot be written only costs time.
"""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path


def directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Path(os.environ.get("PYDSLASH_CACHE") or base / "pydslash")


def cached(name: str, key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the cache if `key` has been built before."""
    path = directory() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    contents = build()
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            draft.write_bytes(hashlib.sha256(contents).digest() + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return contents
