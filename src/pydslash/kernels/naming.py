"""Names under which another process finds a kernel of this package without tracing it again."""

import hashlib
from collections.abc import Hashable
from pathlib import Path
from types import FunctionType

_PACKAGE = Path(__file__).parents[1]


def _fingerprint() -> str:
    files = sorted(_PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest() if files else ""


_AT_IMPORT = _fingerprint()


def source_is_unchanged() -> bool:
    """If it is not, this process may hold code of two versions, and must not name its kernels."""
    return _fingerprint() == _AT_IMPORT


def _text(part: object) -> str:
    if part is None or type(part) in (bool, int, str):
        return repr(part)
    owner = part if isinstance(part, FunctionType) else type(part)
    name = f"{owner.__module__}.{owner.__qualname__}"
    if owner is not tuple and (not name.startswith("pydslash.") or "<" in name):
        raise LookupError(name)
    if isinstance(part, tuple):
        return f"{name}({', '.join(map(_text, part))})"
    if owner is not part:
        raise LookupError(name)
    return name


def lasting_name(key: Hashable) -> str | None:
    """None unless the key is made of plain values and of this package's own functions."""
    try:
        return f"{_AT_IMPORT} {_text(key)}" if _AT_IMPORT else None
    except LookupError:
        return None
