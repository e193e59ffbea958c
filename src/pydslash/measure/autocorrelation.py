"""How far a Markov chain's memory, and its shortness, widen an error.

The integrated time is tau = 1/2 + the sum of the autocorrelations at lags 1, 2, ..., so that it is
1/2 for independent samples, and N samples count as N / (2 tau). The sum is cut and its bias removed
as by Wolff (2004).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from pydslash.measure.statistics import Estimate, resampled

_WOLFF_S = 2.0
_EVIDENT = 2.5  # standard deviations above what independent samples give


@dataclass(frozen=True, order=True)
class Autocorrelation:
    """`tau` of `count` samples, summed up to `lag`."""

    tau: float
    lag: int
    count: int

    @classmethod
    def of(cls, deviations: np.ndarray) -> "Autocorrelation":
        """From `[sample, ...]` about their mean. Columns that vary are pooled with equal weight."""
        count = len(deviations)
        columns = deviations.reshape(count, -1)
        sizes = np.hypot.reduce(columns, axis=0)
        columns = columns[:, sizes > 0] / sizes[sizes > 0]
        if not columns.size or count < 4:
            return cls(0.5, 0, count)
        power = (np.abs(np.fft.rfft(columns, 2 * count, axis=0)) ** 2).mean(axis=1)
        lags = np.arange(1, count // 2)
        sums = 0.5 + np.cumsum(np.fft.irfft(power)[lags] * count / (count - lags))
        decay = _WOLFF_S / np.log1p(2 / np.maximum(2 * sums - 1, 1e-9))
        enough = np.exp(-lags / decay) < decay / np.sqrt(lags * count)
        lag = int(lags[np.argmax(enough) if enough.any() else -1])
        tau = sums[lag - 1] * (1 + (2 * lag + 1) / count)
        return cls(max(float(tau), 0.5), lag, count)

    @property
    def factor(self) -> float:
        """On an error that takes the samples for independent."""
        return (2 * self.tau) ** 0.5

    @property
    def evident_factor(self) -> float:
        """The same, but 1 unless chance cannot explain it."""
        return self.factor if self.tau - 0.5 > _EVIDENT * (self.lag / self.count) ** 0.5 else 1.0

    @property
    def independent(self) -> float:
        return self.count / (2 * self.tau)


def student_factor(independent: float) -> float:
    """Makes an error that is itself estimated from so few samples cover 68%."""
    return float(stdtrit(max(independent - 1, 2), ndtr(1)))


def widened(estimate: Estimate) -> Estimate:
    """Unbinned errors, enlarged if the autocorrelation of all their entries together is evident."""
    factor = Autocorrelation.of(estimate.deviations).evident_factor
    return Estimate(estimate.value, factor * estimate.deviations)


def chain_mean(samples: np.ndarray, bin_size: int | None) -> tuple[Estimate, float]:
    """The mean of complex numbers, and their tau. Without bins, its error allows for the chain."""
    mean, moves = resampled(samples, bin_size=bin_size or 1), samples - samples.mean()
    chain = Autocorrelation.of(moves.real if moves.real.std() >= moves.imag.std() else moves.imag)
    factor = 1.0 if bin_size else chain.factor * student_factor(chain.independent)
    return Estimate(mean.value, factor * mean.deviations), chain.tau
