"""Correlated fits of one to three states over many windows at once, with their Akaike weights.

The data are the falls y(t) = ln C(t) / C(t + 1), which need no amplitude and have no scale. A model
is C = g(m) + u g(m + gap) + v g(m + 3.5 gap), with g an exponential or a cosh that is 1 on the
window's first slice. Fewer states hold v, or u and v, at 0.

The mass depends on the gap in too lopsided a way for one fit's error to describe. So each window
has a fit for each of a ladder of gaps, held near its rung by a prior.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular, toeplitz
from scipy.optimize import brentq
from scipy.special import ndtr

_LEVELS = 0, 1, 3.5  # in gaps; the last stands for all higher states
_RUNGS, _SMALL_GAP, _LARGEST_GAP = 8, 0.25, 2.5
_LEAST_DECAY = 3.0  # of a gap below the small one, in e-foldings over all times
_AMPLITUDE = 3.0  # the width of the priors of u and v
_MOST_LEFT = 0.25  # the excited states' share of the window's last slice
_MOST_STARTS = 24
_STEPS = 12  # of Gauss and Newton; a fit that has not settled by then has no weight


@dataclass(frozen=True)
class Fits:
    """One row a fit. `response[fit, t]` is the derivative of its mass by y(t)."""

    first: np.ndarray
    states: np.ndarray
    mass: np.ndarray
    variance: np.ndarray
    response: np.ndarray
    chi2: np.ndarray
    dof: np.ndarray
    weight: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.weight @ self.mass)

    def half_width(self, stretch: float) -> float:
        """Of the interval about the mean that holds 68% of all fits, their errors times `stretch`.

        The variance would be ruled by a few unlikely fits that determine nothing.
        """
        offsets, errors = self.mass - self.mean, stretch * np.sqrt(self.variance)

        def excess(width: float) -> float:
            inside = ndtr((width - offsets) / errors) - ndtr((-width - offsets) / errors)
            return self.weight @ inside - (2 * ndtr(1) - 1)

        scale = np.sqrt(self.weight @ (offsets**2 + errors**2))
        return brentq(excess, 0, 2 * scale, xtol=1e-9 * scale)


def steady_covariance(deviations: np.ndarray, independent: float) -> np.ndarray:
    """That of `deviations[sample, t]`, drawn towards a smooth one as far as the samples are few.

    The sample's own is singular with fewer samples than times, and its inverse is noisy long
    before. The smooth one has a running mean of the variances, taken about their exponential trend,
    and correlations that depend on the distance alone.
    """
    times, errors = np.arange(size := deviations.shape[1]), np.linalg.norm(deviations, axis=0)
    distance = toeplitz(times)
    near = np.exp(-distance * max(independent, 4) ** 0.5 / 8)
    trend = np.exp(np.polyval(np.polyfit(times, np.log(errors), 1), times))
    smooth = trend * np.sqrt(near @ (errors / trend) ** 2 / near.sum(axis=1))
    own = (deviations / smooth).T @ (deviations / smooth)
    # One divisor for all distances keeps the target positive definite.
    by_distance = np.array([own.trace(apart) for apart in times]) / size
    target = toeplitz(by_distance * np.exp(-times / independent / 2))
    share = size / (size + independent**2 / (independent + size))
    return ((1 - share) * own + share * target) * np.outer(smooth, smooth)


def fit_windows(
    times: np.ndarray, falls: np.ndarray, covariance: np.ndarray, period: int, guess: float
) -> Fits:
    """Fit `falls` at `times`, from each start to their end. With a `period`, g is a cosh."""
    size = len(times)
    # A window has three times if there are that many, since two hide almost any drift.
    starts = np.unique(np.linspace(0, max(size - 3, 0), _MOST_STARTS).round().astype(int))
    rungs, spacing = np.linspace(
        np.log(min(_LEAST_DECAY / size, _SMALL_GAP)), np.log(_LARGEST_GAP), _RUNGS, retstep=True
    )
    states, start, rung = np.meshgrid([1, 2, 3], starts, rungs)
    wanted = (start + states < size) & ((states > 1) | (rung == rungs[0]))
    states, start, rung = states[wanted], start[wanted], rung[wanted]
    inside = np.arange(size) >= start[:, None]
    # Whitened from the last time backwards, every window is a tail of one set of residuals.
    factor = cholesky(covariance[::-1, ::-1], lower=True)
    whitening = solve_triangular(factor, np.eye(size), lower=True)[::-1, ::-1]
    slices = np.maximum(np.append(times, times[-1] + 1), times[start, None])

    # The parameters are m, u, v and ln gap.
    varied = states[:, None] > [0, 1, 2, 1]
    centre = np.column_stack([np.tile([guess, 0, 0], (len(rung), 1)), rung])
    stiffness = np.array([0, _AMPLITUDE**-2, _AMPLITUDE**-2, (2 / spacing) ** 2])
    reach = np.array([9 * guess, 3 * _AMPLITUDE, 3 * _AMPLITUDE, spacing])
    least, most = centre - reach, centre + reach
    least[:, 0] = guess / 10
    parameters = centre
    for step in range(_STEPS + 1):
        model, slopes, left = _model(parameters, slices, period)
        residuals = (falls - model) @ whitening.T * inside
        slopes = slopes @ whitening.T * (inside[:, None] & varied[..., None])
        inverse = np.linalg.inv(slopes @ slopes.mT + np.diag(stiffness))
        if step < _STEPS:
            pull = (slopes @ residuals[..., None])[..., 0] - stiffness * (parameters - centre)
            parameters = np.clip(parameters + (inverse @ pull[..., None])[..., 0], least, most)
    chi2 = (residuals**2).sum(axis=1)
    prior = (parameters - centre) ** 2 @ stiffness
    free = 4 - np.einsum("fii,i", inverse, stiffness)
    # Akaike's criterion, with a parameter for each time that is left out (Jay and Neil, 2021).
    criterion = chi2 + prior + 2 * (free + start) + (states > 1) * 2 * np.log(_RUNGS)
    criterion[~(np.abs(left) < _MOST_LEFT)] = np.inf
    weight = np.exp((criterion.min() - criterion) / 2)
    return Fits(
        times[start],
        states,
        parameters[:, 0],
        inverse[:, 0, 0],
        (inverse[:, :1] @ slopes)[:, 0] @ whitening,
        chi2,
        size - start - free.round().astype(int),
        weight / weight.sum(),
    )


def _model(
    parameters: np.ndarray, slices: np.ndarray, period: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The falls, their derivatives by the parameters, and the excited share of the last slice."""
    m, u, v, log_gap = parameters.T[..., None]
    gaps = np.exp(log_gap) * np.reshape(_LEVELS, (3, 1, 1))
    logs, log_slopes = _state(m + gaps, slices, period)
    ratios = np.exp(logs - logs[0])
    terms = np.array([np.ones_like(u), u, v]) * ratios
    total = np.maximum(terms.sum(axis=0), 1e-3)
    by_energy = terms * log_slopes
    slopes = [by_energy.sum(axis=0), ratios[1], ratios[2], (gaps * by_energy).sum(axis=0)]
    return (
        -np.diff(logs[0] + np.log(total)),
        -np.diff(np.stack(slopes, axis=1) / total[:, None]),
        1 - 1 / total[:, -1],
    )


def _state(energy: np.ndarray, slices: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """ln g, and its derivative by the energy."""
    log, slope = -energy * slices, -slices
    if period:
        way = period - 2 * slices
        back = np.exp(-energy * way)
        log, slope = log + np.log1p(back), slope - way * back / (1 + back)
    return log - log[..., :1], slope - slope[..., :1]
