"""The errors that pydslash raises, and the checks of plain arguments that raise them."""

import cmath
import numbers
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_LONGEST_CAUSE = 600


class DslashError(Exception):
    """The base of every error that pydslash raises on purpose."""


class InputError(DslashError, ValueError):
    """An argument is malformed, out of range, or does not match another."""


class FileError(DslashError):
    """A file is missing, damaged or of an unknown kind, or cannot be written."""


class DeviceError(DslashError):
    """The device that was asked for cannot be used."""


class LaunchError(DslashError):
    """The processes of a parallel job cannot find each other."""


class MemoryBudgetError(DslashError, MemoryError):
    """The job needs more memory than it may use."""


class SetupError(DslashError):
    """Multigrid cannot be set up for an operator."""

    def __str__(self) -> str:
        return f"multigrid cannot be set up, because {self.args[0]}"


class ConvergenceError(DslashError):
    """A solve did not meet its tolerance.

    `columns` lists the sources that failed, and `residuals` holds their true residuals.
    """

    def __init__(self, cause: str, columns: list[int], residuals: list[float]) -> None:
        super().__init__(cause, columns, residuals)
        self.cause, self.columns, self.residuals = cause, columns, residuals

    def __str__(self) -> str:
        names = ", ".join(map(str, self.columns))
        return (
            f"the solve did not converge for column{'s' * (len(self.columns) > 1)} {names} "
            f"(largest true residual {max(self.residuals):.1e}): {self.cause}"
        )


def check_platform() -> None:
    if sys.platform == "win32":
        raise DeviceError(
            "pydslash computes on Linux and macOS; on Windows, install it under WSL 2"
        )


def abridged(cause: str) -> str:
    """A message that quotes its input, without the middle if that is long."""
    half = _LONGEST_CAUSE // 2
    return cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:half]} ... {cause[-half:]}"


def one_of(name: str, value: Any, choices: Collection[T]) -> T:
    """Return the choice that `value` spells, in any letter case."""
    for choice in choices:
        if str(choice) == str(value).strip().lower():
            return choice
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def whole_number(name: str, value: Any, least: int = 0, below: int | None = None) -> int:
    """Return `value` as an int in the range from `least` up to `below`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if below is not None and int(value) >= below:
        raise InputError(f"{name} must be less than {below}, not {value!r}")
    return int(value)


def real_number(name: str, value: Any, positive: bool = False) -> float:
    """Return `value` as a finite float."""
    if not isinstance(value, numbers.Real) or not cmath.isfinite(value):
        raise InputError(f"{name} must be a finite real number, not {value!r}")
    if positive and float(value) <= 0:
        raise InputError(f"{name} must be positive, not {value!r}")
    return float(value)


def four_integers(name: str, values: Any) -> tuple[int, ...]:
    """Return `values` as an (x, y, z, t) tuple."""
    entries = tuple(values) if isinstance(values, Iterable) else ()
    if len(entries) != 4 or not all(isinstance(entry, numbers.Integral) for entry in entries):
        raise InputError(f"{name} must be four whole numbers (x, y, z, t), not {values!r}")
    return tuple(map(int, entries))


def as_path(value: Any) -> Path:
    """Return `value` as a path, with ~ read as a shell reads it."""
    if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
        raise InputError(f"a path is needed, not {value!r}")
    path = Path(os.path.expanduser(value))
    # What is left of a ~ names no user, and must not be taken for one later.
    return path.absolute() if str(path).startswith("~") else path
