"""The co-Manager's errors."""

import importlib.util

from pydslash.errors import DslashError


class ManagerError(DslashError):
    """The manager cannot be started or used."""


class UnreachableError(ManagerError):
    """No manager answers now. One may later."""


def require_extra() -> None:
    for package in ("distributed", "cryptography", "psutil"):
        if not importlib.util.find_spec(package):
            raise ManagerError(
                f'the co-Manager needs {package}: install pydslash with its "manager" extra'
            )
