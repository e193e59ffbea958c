"""Jackknife errors and effective masses.

Samples have one row for each configuration, in the order of the Markov chain. Sources on one
configuration are not independent, so average them first. What the data do not determine is NaN in
an array, and a FitError in a fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pydslash.errors import DslashError, InputError, one_of, whole_number

KINDS = ("cosh", "log", "open")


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
        # The squares of a heavy hadron's late slices would underflow.
        real, imaginary = (
            np.hypot.reduce(part, axis=0) for part in (self.deviations.real, self.deviations.imag)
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


def _numbers(name: str, given: ArrayLike, kinds: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length") from None
    if array.dtype.kind not in kinds or not array.ndim:
        wanted = "numbers" if "c" in kinds else "real numbers (take .real of complex ones)"
        raise InputError(f"{name} must be an array of {wanted}")
    return array.astype(np.result_type(array, float))


def check_bins(count: int, bin_size: int, fewest: int, what: str) -> None:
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
    return resampled(samples, lambda means: np.array([function(mean) for mean in means]), bin_size)


def resampled(
    samples: ArrayLike, function: Callable[[np.ndarray], np.ndarray] = np.asarray, bin_size: int = 1
) -> Estimate:
    """The jackknife of a `function` that takes all the means at once, as its first axis."""
    data = _numbers("the samples", samples, "biufc")
    check_bins(len(data), bin_size, 2, "an error")
    if not np.isfinite(data).all():
        raise InputError("the samples hold NaN or infinity")
    count, mean = len(data), data.mean(axis=0)
    bins = count // bin_size
    sizes = count // bins + (np.arange(bins) < count % bins)
    sums = np.add.reduceat(data - mean, np.cumsum(sizes) - sizes)
    values = function(np.concatenate([[mean], mean - (sums.T / (count - sizes)).T]))
    value, without = values[0, ...], values[1:]
    share = np.reshape(sizes / count, (-1, *[1] * value.ndim))
    weight = 1 / share - 1
    pseudovalues = weight * (value - without)
    centred = pseudovalues - (share * pseudovalues).sum(axis=0)
    return Estimate(value[()], centred / np.sqrt(weight * bins))


def effective_mass(correlator: ArrayLike, kind: str) -> np.ndarray:
    """The mass m(t) that gives C(t) / C(t + 1), along the last axis; NaN where none does.

    "log" and "open" assume C ~ exp(-m t). "cosh" assumes C ~ cosh(m (t - T / 2)), as for a meson
    on a periodic lattice, and needs all T slices. The result is one shorter than the correlator.
    """
    c = _numbers("the correlator", correlator, "iuf")
    return _masses(c, c.shape[-1] * (one_of("kind", kind, KINDS) == "cosh"))


def _masses(c: np.ndarray, period: int) -> np.ndarray:
    """From the first slices of a cosh with this `period`, or without one of an exponential."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fall = np.log(c[..., :-1] / c[..., 1:])
    fall[~np.isfinite(fall)] = np.nan
    if not period:
        return fall
    distance = np.abs(np.arange(c.shape[-1]) - period / 2)
    far, near = np.maximum(distance[:-1], distance[1:]), np.minimum(distance[:-1], distance[1:])
    fall = fall * np.sign(distance[:-1] - distance[1:])
    # ln cosh(m far) - ln cosh(m near) rises with m, and lies between m - ln 2 and m.
    step = np.log(2) / 2
    m = np.where(fall > 0, fall + step, np.nan)
    for _ in range(54):
        step /= 2
        images = (1 + np.exp(-2 * far * m)) / (1 + np.exp(-2 * near * m))
        m -= np.copysign(step, m + np.log(images) - fall)
    return m


def folded(correlators: ArrayLike, kind: str) -> np.ndarray:
    """`correlators[configuration, t]`, checked. For "cosh", t and T - t are averaged."""
    c = _numbers("the correlators", correlators, "iuf")
    if c.ndim != 2:
        raise InputError(f"the correlators must be an array [configuration, t], not {c.shape}")
    return (c + np.roll(c[:, ::-1], 1, axis=1)) / 2 if kind == "cosh" else c


def effective_masses(correlators: ArrayLike, kind: str, bin_size: int = 1) -> Estimate:
    """m(t) of the mean of `correlators[configuration, t]`; for "cosh", up to the middle."""
    c = folded(correlators, kind)
    period = c.shape[1] * (kind == "cosh")
    slices = c[:, : period // 2 + 1] if period else c
    return resampled(slices, lambda means: _masses(means, period), bin_size)


def with_error(value: float, error: float) -> str:
    """Such as 0.690(12): two digits of the error, in units of the value's last digit."""
    if not error:
        return f"{value:.6g}(0)"
    decimals = max(1 - int(f"{error:.1e}".split("e")[1]), 0)
    return f"{value:.{decimals}f}({error * 10**decimals:.0f})"
