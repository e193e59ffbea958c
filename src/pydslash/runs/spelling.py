"""Values of a run file as people type them: any letter case, 16x16x16x32, one entry for a list."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from pydslash import typed

T = TypeVar("T")
LONGEST_PATH = 1024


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
    if repeated := [entry for entry, times in Counter(entries).items() if times > 1]:
        raise ValueError(f"{repeated[0]} is listed twice")
    return entries


def nameable(text: str) -> str:
    """Text that is to be part of a file's name."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ValueError(f"this locale cannot spell {text!r}: set PYTHONUTF8=1") from None
    return text


def _plain_path(path: str) -> str:
    if not 0 < len(path) <= LONGEST_PATH:
        raise ValueError(f"a path has 1 to {LONGEST_PATH:,} characters, not {len(path):,}")
    if re.search(r"[\x00-\x1f\\]", path):
        raise ValueError(f"write a path with /, and no \\ or control character, not {path!r}")
    if path.count("**") > 2:
        raise ValueError(f"a pattern has ** at most twice, unlike {path!r}")
    return nameable(path)


PathText = Annotated[str, AfterValidator(_plain_path)]
Word = Annotated[T, BeforeValidator(_lower)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
Whole = Annotated[int, Field(gt=-(2**31), lt=2**31), BeforeValidator(_number)]
Index = Annotated[int, Field(ge=0, lt=2**64), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_number)]
Phase = Annotated[
    complex,
    PlainValidator(_phase),
    PlainSerializer(lambda z: f"{z.real}{z.imag:+}i" if z.imag else z.real),
]
_Listed = Annotated[tuple[T, ...], Field(fail_fast=True)]
Three = Annotated[_Listed[T], Field(min_length=3, max_length=3), BeforeValidator(_entries)]
Four = Annotated[_Listed[T], Field(min_length=4, max_length=4), BeforeValidator(_entries)]
Tables = Annotated[_Listed[T], BeforeValidator(_several)]
Several = Annotated[_Listed[T], BeforeValidator(_several), AfterValidator(_each_once)]
Vectors = Annotated[_Listed[T], BeforeValidator(_several_vectors), AfterValidator(_each_once)]
