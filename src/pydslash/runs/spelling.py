"""Values of a run file as people type them: any letter case, 16x16x16x32, one entry for a list."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from pydslash import typed

T = TypeVar("T")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The likeliest of the choices, or all of them."""
    names = list(choices)
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"this must be a number, not {str(value).lower()}")
    return value.replace("\u2212", "-") if isinstance(value, str) else value


def _entries(value: Any) -> Any:
    return typed.entries(value) if isinstance(value, str) else value


def _phase(value: Any) -> complex:
    try:
        return typed.phase(str(value))
    except ValueError:
        raise ValueError(f'a phase is 1, -1, 0 or text like "0.6+0.8i", not {value!r}') from None


def _several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _several_vectors(value: Any) -> Any:
    entries = _several(value)
    return [entries] if entries and isinstance(entries[0], int | float) else entries


def _each_once(entries: Any) -> Any:
    if repeated := [entry for i, entry in enumerate(entries) if entry in entries[:i]]:
        raise ValueError(f"{repeated[0]} is listed twice")
    return entries


Word = Annotated[T, BeforeValidator(_lower)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Index = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Phase = Annotated[
    complex,
    PlainValidator(_phase),
    PlainSerializer(lambda z: f"{z.real}{z.imag:+}i" if z.imag else z.real),
]
Three = Annotated[tuple[T, ...], Field(min_length=3, max_length=3), BeforeValidator(_entries)]
Four = Annotated[tuple[T, ...], Field(min_length=4, max_length=4), BeforeValidator(_entries)]
Tables = Annotated[tuple[T, ...], BeforeValidator(_several)]
Several = Annotated[tuple[T, ...], BeforeValidator(_several), AfterValidator(_each_once)]
Vectors = Annotated[tuple[T, ...], BeforeValidator(_several_vectors), AfterValidator(_each_once)]
