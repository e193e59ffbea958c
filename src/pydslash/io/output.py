"""Output files that are whole or absent, and never replace another file unasked."""

import contextlib
import os
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path

from pydslash.errors import FileError, abridged


@contextlib.contextmanager
def about(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong with it."""
    try:
        yield
    except FileError as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise FileError(f"{path}: {abridged(cause)}") from None
    except OSError as error:
        raise FileError(f"{path}: {os.strerror(error.errno) if error.errno else error}") from None


def check_writable(path: Path, overwrite: bool) -> None:
    """Call this before long work, too."""
    with about(path):
        if path.exists() and not path.is_file():
            raise FileError("this is a directory or a device, not a file")
        if os.path.lexists(path) and not overwrite:
            raise FileError("the file exists; replace it with --overwrite or overwrite=True")
        if not path.parent.is_dir():
            raise FileError(f"there is no directory {path.parent}")
        if not os.access(path.parent, os.W_OK):
            raise FileError(f"the directory {path.parent} cannot be written to")


@contextlib.contextmanager
def whole_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """A draft to write, which takes the name `path` only if the block ends normally."""
    check_writable(path, overwrite)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    with about(path), _termination_raises():
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if not overwrite:
                with contextlib.suppress(OSError):  # unlike a rename, a link cannot replace a file
                    os.link(draft, path)
                    return
                if os.path.lexists(path):
                    raise FileError("the file was made by something else in the meantime")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _termination_raises() -> Iterator[None]:
    """Launchers and batch systems end a job with SIGTERM, which would leave the draft behind."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
