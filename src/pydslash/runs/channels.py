"""The names of meson channels. Each stands for one Gamma(n), or for the mean over three."""

from collections.abc import Iterable

from pydslash.errors import InputError
from pydslash.runs.spelling import suggestion

NUCLEON, ALL = "nucleon", "all"
NAMED = {"pion": (15,), "rho": (1, 2, 4), "a0": (0,), "a1": (14, 13, 11), "b1": (6, 5, 3)}
NUMBERED = {f"gamma({n})": (n,) for n in range(16)}
GAMMAS = NAMED | NUMBERED | {ALL: tuple(range(16))}


def channel_name(given: object) -> str:
    """From a name in any letter case, or the n of Gamma(n)."""
    word = str(given).strip().lower()
    if word.startswith("gamma") and not word.startswith("gamma("):
        raise InputError(f"give the n of Gamma(n) as a number, not {given!r}: gamma5 is 15")
    name = f"gamma({int(word)})" if word.isdecimal() else word
    if name not in GAMMAS:
        hint = suggestion(word, [*NAMED, ALL, "0 to 15"])
        raise InputError(f"unknown channel {given!r}; {hint}")
    return name


def gammas_of(channels: Iterable[str]) -> list[int]:
    return sorted({n for channel in channels for n in GAMMAS[channel]})


def spelled_out(channels: Iterable[str]) -> list[str]:
    """With "all" replaced by the sixteen that it stands for."""
    groups = (NUMBERED if channel == ALL else [channel] for channel in channels)
    return list(dict.fromkeys(name for group in groups for name in group))
