"""Watches each column's residuals, and decides when to verify them and when to give up."""

import numpy as np

FLOOR = "rounding errors keep the true residual from falling further"
STAGNATED = "the residual stopped falling"
DIVERGED = "the iteration diverged"
OUTPACED = "multigrid promised to be faster"

# How far the iterated residual may fall from its peak before rounding makes it untrustworthy.
_TRUSTED_DROP = {"fixed": 1e-2, "half": 1e-2, "single": 1e-4, "double": 1e-12}
_CYCLE_DROP = 1e-3  # multigrid computes in floats on 16-bit directions
_DIVERGENCE = 1e7
_STRIKES = 3
# A residual must fall by a factor within so many iterations, or within a share of those so far.
_PATIENCE = {"bicgstab": (0.8, 400, 0.5), "cg": (0.8, 2000, 0.5), "multigrid": (0.5, 8, 0)}


class Watch:
    """All residuals are relative to each column's goal, so a column is done at 1 or less."""

    def __init__(self, method: str, precision: str, true: np.ndarray) -> None:
        self.drop = _CYCLE_DROP if method == "multigrid" else _TRUSTED_DROP[precision]
        self.factor, self.patience, self.share = _PATIENCE[method]
        self.true, self.best_true, self.best = true.copy(), true.copy(), true.copy()
        self.iterated, self.peak = true.copy(), true.copy()
        self.strikes, self.iterations, self.improved_at = np.zeros((3, len(true)), int)
        self.causes = np.where(np.isfinite(true), "", DIVERGED).astype(object)

    @property
    def open(self) -> np.ndarray:
        """The columns that have neither been verified nor given up."""
        return np.asarray((self.true > 1) & (self.causes == ""))

    def iterated_to(self, residuals: np.ndarray, moved: np.ndarray, count: int) -> None:
        self.iterations += count * moved
        self.iterated = np.where(moved, residuals, self.iterated)
        self.peak = np.fmax(self.peak, self.iterated)
        improved = self.iterated < self.factor * self.best
        self.best[improved], self.improved_at[improved] = (
            self.iterated[improved],
            self.iterations[improved],
        )
        waited = self.iterations - self.improved_at
        allowed = np.maximum(self.patience, self.share * self.improved_at)
        self.causes[moved & (waited > allowed)] = STAGNATED
        self.causes[moved & ~(self.iterated < _DIVERGENCE * self.best)] = DIVERGED

    def untrusted(self, moving: np.ndarray) -> bool:
        """Whether most of these columns have fallen so far that their residuals need replacing."""
        return bool(np.median(self.iterated[moving] / self.peak[moving]) < self.drop)

    def verified(self, true: np.ndarray) -> None:
        was_open = self.open
        misled = (self.iterated <= 1) | (true > 4 * self.iterated)
        stuck = was_open & misled & ~(true < 0.5 * self.best_true)
        self.strikes = np.where(true < 0.5 * self.best_true, 0, self.strikes + stuck)
        self.causes[was_open & (self.strikes >= _STRIKES)] = FLOOR
        self.causes[~np.isfinite(true)] = DIVERGED
        self.true, self.best_true = true, np.fmin(self.best_true, true)
        self.iterated, self.peak = true.copy(), true.copy()
