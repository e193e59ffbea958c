"""Jackknife errors, effective masses and plateau fits.

Samples have one row for each configuration, in the order of the Markov chain. Sources on one
configuration are not independent, so average them first. What the data do not determine is NaN in
an array, and a FitError in a fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc, stdtrit

from pydslash.errors import DslashError, InputError, one_of, whole_number

KINDS = ("cosh", "log")
FEWEST_BINS = 4  # for a fit: the error of the error is 40% even then
_SIGNAL = 3  # a default range ends where the effective mass is fewer errors than this from zero
_DRIFT_LEVEL = 0.1  # the chance that a true plateau's first point is taken for an excited state
_FLAT_LEVEL = 0.01
_ROUNDING = 1e-12


class FitError(DslashError):
    """The data are too few or too noisy for the estimate that was asked for."""


@dataclass(frozen=True)
class Estimate:
    """A function of a mean. Row i of `deviations` is bin i's part of the error."""

    value: np.ndarray
    deviations: np.ndarray

    @property
    def error(self) -> np.ndarray:
        """One standard deviation. For complex values, that of each part in that part."""
        real, imaginary = (
            np.linalg.norm(part, axis=0) for part in (self.deviations.real, self.deviations.imag)
        )
        return real + 1j * imaginary if np.iscomplexobj(self.deviations) else real

    @property
    def covariance(self) -> np.ndarray:
        """Between the entries of the flattened value."""
        rows = self.deviations.reshape(len(self.deviations), -1)
        return rows.T @ rows.conj()

    def __repr__(self) -> str:
        value, error = (
            np.array2string(np.asarray(x), precision=6) for x in (self.value, self.error)
        )
        return f"<Estimate from {len(self.deviations)} bins: value {value}, error {error}>"


@dataclass(frozen=True)
class Plateau:
    """A constant fitted to the effective masses from `window[0]` to `window[1]`, both included.

    `chi2` uses their full covariance, and `p_value` allows for its being estimated from the same
    bins. Both are None unless there are at least two bins more than degrees of freedom.
    """

    mass: float
    error: float
    window: tuple[int, int]
    chi2: float | None
    dof: int
    p_value: float | None
    effective: Estimate = field(repr=False)


def _numbers(name: str, given: ArrayLike, kinds: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if array.dtype.kind not in kinds or not array.ndim:
        wanted = "numbers" if "c" in kinds else "real numbers (take .real of complex ones)"
        raise InputError(f"{name} must be an array of {wanted}")
    return array.astype(np.result_type(array, float))


def _check_bins(count: int, bin_size: int, fewest: int, what: str) -> None:
    if count // whole_number("bin_size", bin_size, least=1) < fewest:
        bins = f" ({fewest} bins of {bin_size})" * (bin_size > 1)
        raise FitError(
            f"too few configurations: {what} needs {fewest * bin_size}{bins}, not {count}"
        )


def jackknife(
    samples: ArrayLike,
    function: Callable[[np.ndarray], ArrayLike] = np.asarray,
    bin_size: int = 1,
) -> Estimate:
    """`function` of the mean of `samples[configuration, ...]`, with its jackknife error.

    Runs of `bin_size` configurations are left out together, which accounts for autocorrelation.
    None is dropped: a remainder enlarges the first bins, which are weighted as by Busing, Meijer
    and van der Leeden (1999).
    """
    data = _numbers("the samples", samples, "biufc")
    _check_bins(len(data), bin_size, 2, "an error")
    if not np.isfinite(data).all():
        raise InputError("the samples hold NaN or infinity")
    count, mean = len(data), data.mean(axis=0)
    bins = np.array_split(data - mean, count // bin_size)
    value = np.asarray(function(mean))
    without = np.array([function(mean - rows.sum(axis=0) / (count - len(rows))) for rows in bins])
    share = np.reshape([len(rows) / count for rows in bins], (-1, *[1] * value.ndim))
    weight = 1 / share - 1
    pseudovalues = weight * (value - without)
    centred = pseudovalues - (share * pseudovalues).sum(axis=0)
    return Estimate(value[()], centred / np.sqrt(weight * len(bins)))


def effective_mass(correlator: ArrayLike, kind: str) -> np.ndarray:
    """The mass m(t) that gives C(t) / C(t + 1), along the last axis; NaN where none does.

    "log" assumes C ~ exp(-m t). "cosh" assumes C ~ cosh(m (t - T / 2)), as for a meson on a
    periodic lattice, and needs all T slices. The result is one shorter than the correlator.
    """
    c = _numbers("the correlator", correlator, "iuf")
    with np.errstate(divide="ignore", invalid="ignore"):
        fall = np.log(c[..., :-1] / c[..., 1:])
    fall[~np.isfinite(fall)] = np.nan
    if one_of("kind", kind, KINDS) == "log":
        return fall
    distance = np.abs(np.arange(c.shape[-1]) - c.shape[-1] / 2)
    far, near = np.maximum(distance[:-1], distance[1:]), np.minimum(distance[:-1], distance[1:])
    fall = fall * np.sign(distance[:-1] - distance[1:])
    # ln cosh(m far) - ln cosh(m near) rises with m, and lies between m - ln 2 and m.
    low, high = fall, fall + np.log(2)
    with np.errstate(invalid="ignore"):
        for _ in range(56):
            m = (low + high) / 2
            above = np.logaddexp(m * far, -m * far) - np.logaddexp(m * near, -m * near) > fall
            low, high = np.where(above, low, m), np.where(above, m, high)
    return np.where(fall > 0, high, np.nan)


def effective_masses(correlators: ArrayLike, kind: str, bin_size: int = 1) -> Estimate:
    """m(t) of the mean of `correlators[configuration, t]`.

    For "cosh", t and T - t are averaged first, and the result ends at the middle.
    """
    c = _numbers("the correlators", correlators, "iuf")
    if c.ndim != 2:
        raise InputError(f"the correlators must be an array [configuration, t], not {c.shape}")
    if one_of("kind", kind, KINDS) == "log":
        return jackknife(c, lambda mean: effective_mass(mean, "log"), bin_size)
    folded = (c + np.roll(c[:, ::-1], 1, axis=1)) / 2
    return jackknife(folded, lambda mean: effective_mass(mean, kind)[: c.shape[1] // 2], bin_size)


def fit_plateau(
    correlators: ArrayLike,
    kind: str,
    window: Sequence[int] | None = None,
    bin_size: int = 1,
) -> Plateau:
    """The ground state's energy in `correlators[configuration, t]`, with its jackknife error.

    `kind` is "cosh" for a meson on a periodic lattice, and "log" for a baryon or with other
    boundaries. The energy is the mean of the effective masses in `window` = (first, last), weighted
    by their inverse variances. The default window ends with the signal, and starts where the
    effective mass has stopped drifting.
    """
    effective = effective_masses(correlators, kind, bin_size)
    _check_bins(np.shape(correlators)[0], bin_size, FEWEST_BINS, "a fit")
    if window is None:
        return _first_plateau(effective)
    if np.shape(window) != (2,):
        raise InputError(f"the window must be two times, the first and the last, not {window!r}")
    first = whole_number("the window's first time", window[0], below=len(effective.value))
    last = whole_number("the window's last time", window[1], first, len(effective.value))
    if (undefined := np.flatnonzero(np.isnan(effective.error[first : last + 1]))).size:
        raise FitError(f"no signal: there is no effective mass at t = {first + undefined[0]}")
    plateau = _fit(effective, first, last)
    if plateau.mass <= plateau.error:
        raise FitError(f"no signal: the correlator does not fall from t = {first} to {last + 1}")
    return plateau


def _weighted_mean(effective: Estimate, first: int, last: int) -> Estimate:
    times = slice(first, last + 1)
    errors = effective.error[times]
    if (errors <= _ROUNDING * np.abs(effective.value[times])).any():
        raise FitError("no error can be estimated: the configurations all give the same numbers")
    weights = errors**-2 / (errors**-2).sum()
    return Estimate(effective.value[times] @ weights, effective.deviations[:, times] @ weights)


def _fit(effective: Estimate, first: int, last: int) -> Plateau:
    mean, times = _weighted_mean(effective, first, last), slice(first, last + 1)
    bins, dof = len(effective.deviations), last - first
    chi2 = p_value = None
    if 0 < dof <= bins - 2:
        # The steps between neighbours vanish on a plateau, whatever its height.
        steps = Estimate(np.diff(effective.value[times]), np.diff(effective.deviations[:, times]))
        chi2 = float(steps.value @ np.linalg.pinv(steps.covariance) @ steps.value)
        p_value = float(fdtrc(dof, bins - dof, chi2 * (bins - dof) / (dof * (bins - 1))))
    mass, error = float(mean.value), float(mean.error)
    return Plateau(mass, error, (first, last), chi2, dof, p_value, effective)


def _first_plateau(effective: Estimate) -> Plateau:
    clear = effective.value > _SIGNAL * effective.error
    # t = 0 holds a contact term, so neither its sign nor its size says anything.
    last = int(np.argmin([*clear[1:], False]))
    if len(clear) < 3:
        raise FitError("no plateau: the lattice is too short in time")
    if last < 2:
        raise FitError(f"no signal: the effective mass is lost in noise from t = {last + 1} on")
    limit = stdtrit(len(effective.deviations) - 1, 1 - _DRIFT_LEVEL / 2)
    for first in range(1, last):
        rest = _weighted_mean(effective, first + 1, last)
        drift = effective.value[first] - rest.value
        if abs(drift) <= limit * np.linalg.norm(effective.deviations[:, first] - rest.deviations):
            # A drift too small to see still biases the most precise point, so that one is spared.
            plateau = _fit(effective, first + 1, last)
            if plateau.p_value is None or plateau.p_value > _FLAT_LEVEL:
                return plateau
    raise FitError(f"no plateau: the effective mass still drifts at t = {last}, where it ends")
