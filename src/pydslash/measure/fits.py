"""A correlator's ground state, and its whole error. docs/fits.md has the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc

from pydslash.errors import InputError, one_of, whole_number
from pydslash.measure.autocorrelation import Autocorrelation, student_factor
from pydslash.measure.models import fit_windows, steady_covariance
from pydslash.measure.statistics import (
    KINDS,
    Estimate,
    FitError,
    check_bins,
    effective_mass,
    effective_masses,
    folded,
    resampled,
)

FEWEST_BINS = 4  # the error of the error is 40% even then
_SIGNAL = 3  # errors from zero, of a slice that is fitted and of the mass
_HOPELESS = 1e-4  # a p-value
_ROUNDING = 1e-12
_BOUNDARY_GAP = 1.0  # what a boundary sends out is taken to fall no faster than this
_UNSEEN = 0.3  # of a time's error


class ErrorParts(NamedTuple):
    """They add up in quadrature."""

    statistical: float
    autocorrelation: float
    sample_size: float
    model: float


@dataclass(frozen=True)
class Plateau:
    """A ground state's energy. `tau` is the integrated autocorrelation time, in configurations.

    `window` holds the first and last time of the effective masses that were fitted, with so many
    `states`. Of an average over fits, these and `chi2` are the likeliest one's.
    `chi2` and `p_value` are None where the data are too few for them.
    """

    mass: float
    error: float
    window: tuple[int, int]
    chi2: float | None
    dof: int
    p_value: float | None
    effective: Estimate = field(repr=False)
    parts: ErrorParts
    tau: float
    states: int


def fit_plateau(
    correlators: ArrayLike,
    kind: str,
    window: Sequence[int] | None = None,
    bin_size: int | None = None,
) -> Plateau:
    """The ground state's energy in `correlators[configuration, t]`, in the order of their chain.

    `kind` is "cosh" for a meson on a periodic lattice, "log" for a baryon, and "open" for slices
    that end at an open or Dirichlet boundary.

    By default it is an average of fits of up to three states over all windows, and the error covers
    their spread, the measured autocorrelation and a small sample. With `window` = (first, last), it
    is the mean of those effective masses, weighted by their inverse variances, with the jackknife's
    error. With `bin_size`, such bins stand in for the measured autocorrelation.
    """
    kind, size = one_of("kind", kind, KINDS), 1 if bin_size is None else bin_size
    effective = effective_masses(correlators, kind, size)
    samples = folded(correlators, kind)
    check_bins(len(samples), size, FEWEST_BINS, "a fit")
    if window is None:
        return _average(samples, kind, bin_size, effective)
    if np.shape(window) != (2,):
        raise InputError(f"the window must be two times, the first and the last, not {window!r}")
    first = whole_number("the window's first time", window[0], below=len(effective.value))
    last = whole_number("the window's last time", window[1], first, len(effective.value))
    return _constant(samples, first, last, bin_size, effective)


def _fluctuations(samples: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Each configuration's part in ln C(t) / C(t + 1), to first order."""
    slices = samples[:, times[0] : times[-1] + 2]
    return -np.diff(slices / slices.mean(axis=0))


def _check_varied(values: np.ndarray, errors: np.ndarray) -> None:
    if (errors <= _ROUNDING * np.abs(values)).any():
        raise FitError("no error can be estimated: the configurations all give the same numbers")


def _constant(
    samples: np.ndarray, first: int, last: int, bin_size: int | None, effective: Estimate
) -> Plateau:
    times = np.arange(first, last + 1)
    masses = Estimate(effective.value[times], effective.deviations[:, times])
    if (undefined := times[np.isnan(masses.error)]).size:
        raise FitError(f"no signal: there is no effective mass at t = {undefined[0]}")
    _check_varied(masses.value, masses.error)
    weights = masses.error**-2 / (masses.error**-2).sum()
    mass, error = float(masses.value @ weights), float(np.linalg.norm(masses.deviations @ weights))
    moves = _fluctuations(samples, times)
    chain = max(Autocorrelation.of(moves), Autocorrelation.of(moves @ weights))
    factor = chain.evident_factor if bin_size is None else 1.0
    if mass <= error * factor:
        raise FitError(f"no signal: the correlator does not fall from t = {first} to {last + 1}")
    bins, dof = len(masses.deviations) / factor**2, last - first
    chi2 = p_value = None
    if 0 < dof <= bins - 2:
        # The steps between neighbours vanish on a plateau, whatever its height.
        steps = Estimate(np.diff(masses.value), factor * np.diff(masses.deviations))
        chi2 = float(steps.value @ np.linalg.pinv(steps.covariance) @ steps.value)
        p_value = float(fdtrc(dof, bins - dof, chi2 * (bins - dof) / (dof * (bins - 1))))
    parts, window = _parts(error, factor, 1.0, 0.0), (first, last)
    return Plateau(mass, error * factor, window, chi2, dof, p_value, effective, parts, chain.tau, 1)


def _parts(statistical: float, memory: float, student: float, model: float) -> ErrorParts:
    """From the factors by which autocorrelation and a small sample widen the error."""
    return ErrorParts(
        statistical,
        statistical * math.sqrt(memory**2 - 1),
        statistical * memory * math.sqrt(student**2 - 1),
        model,
    )


def _usable_times(
    samples: np.ndarray, mean: Estimate, falls: Estimate, kind: str
) -> tuple[np.ndarray, float]:
    """The times of the falls that can be fitted, and a first guess of the mass."""
    extent = samples.shape[1]
    count = extent // 2 + 1 if kind == "cosh" else extent
    if kind != "cosh" and (empty := np.flatnonzero(~samples[:, 3:].any(axis=0))).size:
        count, kind = 3 + int(empty[0]), "open"  # quarks vanish on an open boundary
    if count < 4:
        raise FitError("no plateau: there are too few time slices")
    value, margin = mean.value[:count] * np.sign(mean.value[2]), _SIGNAL * mean.error[:count]
    # Where a few configurations outweigh the rest, a ratio can be known though its slices are not.
    signal = (value > margin)[:-1] & (value > margin)[1:]
    signal |= (falls.value > _SIGNAL * falls.error)[: count - 1]
    # t = 0 holds a contact term, and t = 1 may have the sign of a heavier state.
    first = 1 if signal[1] else 2
    end = first + 1 + int(np.argmin([*signal[first:], False]))
    if end - first < 3:
        raise FitError(f"no signal: the correlator is lost in noise from t = {end} on")
    lowest = first + int(np.argmin((abs(value) + margin)[first:]))
    turns = kind != "cosh" and (abs(value) - margin)[lowest:].max() > (abs(value) + margin)[lowest]
    times = np.arange(first, (min(end, lowest + 1) if turns else end) - 1)
    masses = effective_mass(mean.value, kind)[times]
    if not (masses > 0).any():
        raise FitError("no signal: the correlator does not fall")
    guess = float(np.median(masses[masses > 0]))
    if turns or kind == "open":
        # What comes back is the ground state's mirror image, or something heavier.
        rate = min(2 * guess, _BOUNDARY_GAP) if kind == "open" else 2 * guess
        edge = lowest if turns else count - 1
        clear = rate * np.exp(-rate * (edge - 1 - times)) < _UNSEEN * falls.error[times]
        times = times[: np.flatnonzero([True, *clear])[-1]]
        if len(times) < 2:
            raise FitError(f"no plateau: no times are clear of what comes back from t = {edge}")
    return times, guess


def _average(samples: np.ndarray, kind: str, bin_size: int | None, effective: Estimate) -> Plateau:
    mean, every = (
        resampled(samples, bin_size=bin_size or 1),
        effective_masses(samples, "log", bin_size or 1),
    )
    times, guess = _usable_times(samples, mean, every, kind)
    falls, deviations = every.value[times], every.deviations[:, times]
    _check_varied(falls, every.error[times])
    moves = _fluctuations(samples, times)

    def widening(chain: Autocorrelation) -> tuple[float, float]:
        return (1.0, len(deviations)) if bin_size else (chain.factor, chain.independent)

    memory, independent = widening(chain := Autocorrelation.of(moves))
    covariance = memory**2 * steady_covariance(deviations, independent)
    fits = fit_windows(times, falls, covariance, samples.shape[1] * (kind == "cosh"), guess)
    best = int(np.argmax(fits.weight))
    chi2, dof = float(fits.chi2[best]), max(int(fits.dof[best]), 1)
    if fdtrc(dof, max(independent - 1, 2), chi2 / dof) < _HOPELESS:
        raise FitError(f"no plateau: the effective mass still drifts at t = {times[-1]}, its last")

    # The smooth covariance, and the mean over times, may both miss what moves all times alike.
    assumed = math.sqrt(fits.weight @ fits.variance)
    seen = math.sqrt(fits.weight @ ((fits.response @ deviations.T) ** 2).sum(axis=1))
    statistical = max(assumed / memory, seen)
    chain = max(chain, Autocorrelation.of(moves @ (fits.weight @ fits.response)))
    memory, independent = widening(chain)
    student, spread = student_factor(independent), fits.weight @ (fits.mass - fits.mean) ** 2
    error = fits.half_width(statistical * memory * student / assumed)
    if fits.mean <= error:
        raise FitError("no signal: the correlator does not fall")
    shares = _parts(statistical, memory, student, math.sqrt(spread))
    parts = ErrorParts(*(error * share / math.hypot(*shares) for share in shares))
    window, p_value = (int(fits.first[best]), int(times[-1])), float(chdtrc(dof, chi2))
    states = int(fits.states[best])
    return Plateau(
        fits.mean, error, window, chi2, dof, p_value, effective, parts, chain.tau, states
    )
