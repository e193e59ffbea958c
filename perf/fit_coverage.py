"""How often a default fit covers a known mass: python -m perf.fit_coverage [--fits N] [--seed S]

It prints the figures of docs/fits.md. A true error has 68% within 1, and 0.3% beyond 3.
"""

import argparse
import contextlib
import time
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

import pydslash as ds


def chain(noise, memory, axis):
    """Unit noise whose correlation at a distance d along `axis` is memory^d."""
    noise = np.moveaxis(noise, axis, 0).copy()
    noise[1:] *= np.sqrt(1 - memory**2)
    return np.moveaxis(lfilter([1], [1, -memory], noise, axis=0), 0, axis)


@dataclass(frozen=True)
class Case:
    """`excited` holds (gap, weight) pairs. The noise is relative, and grows as exp(growth t).

    `tau` is its integrated autocorrelation time. `wander` is the spread of the configurations' own
    masses, which has the time `slow`. `skewed` noise is log-normal. A `partner` is the mass of a
    state that comes backwards.
    """

    mass: float = 0.5
    excited: tuple = ()
    extent: int = 32
    count: int = 100
    kind: str = "cosh"
    noise: float = 0.1
    correlation: float = 0.9
    growth: float = 0.0
    tau: float = 0.5
    wander: float = 0.0
    slow: float = 0.5
    skewed: bool = False
    partner: float = 0.0

    def samples(self, rng):
        t, extent = np.arange(self.extent), self.extent
        image = {"cosh": 1, "log": 0, "open": -1}[self.kind]
        back = 2 * extent - t if self.kind == "open" else extent - t
        own = chain(rng.normal(size=(self.count, 1)), (self.slow - 0.5) / (self.slow + 0.5), 0)
        way = np.minimum(t, extent - t) if self.kind == "cosh" or self.partner else t
        exact = sum(
            weight * (np.exp(-(self.mass + gap) * t) + image * np.exp(-(self.mass + gap) * back))
            for gap, weight in ((0, 1), *self.excited)
        ) + bool(self.partner) * np.exp(-self.partner * back)
        noise = chain(rng.normal(size=(self.count, extent)), self.correlation, 1)
        noise = chain(noise, (self.tau - 0.5) / (self.tau + 0.5), 0)
        size = self.noise * np.exp(self.growth * way)
        factor = np.exp(size * noise - size**2 / 2) if self.skewed else 1 + size * noise
        return exact * (factor + self.wander * own * way)


TOWER = (0.4, 1.5), (0.9, 3), (1.6, 6)
CASES = {
    "one state, 100": Case(),
    "one state, 8": Case(count=8),
    "one state, 4": Case(count=4),
    "m 0.4, gap 0.5, T 32, 100": Case(0.4, ((0.5, 1),)),
    "m 0.6, gap 0.6, weight 2, T 16, 30": Case(0.6, ((0.6, 2),), 16, 30),
    "m 0.3, gap 0.25, T 48, 100": Case(0.3, ((0.25, 1),), 48),
    "baryon, noise growing as exp(0.3 t)": Case(1.0, ((0.5, 1),), 16, kind="log", growth=0.3),
    "tau 2, 200": Case(count=200, tau=2),
    "tau 5, 200": Case(count=200, tau=5),
    "one state, 10": Case(count=10),
    "one state, 1000": Case(count=1000),
    "gap 0.5, 10": Case(0.4, ((0.5, 1),), count=10),
    "gap 0.5, 5": Case(0.4, ((0.5, 1),), count=5),
    "a weak excited state, weight 0.1": Case(0.4, ((0.3, 0.1),)),
    "from below, weight -0.5": Case(0.4, ((0.4, -0.5),)),
    "four states": Case(0.4, TOWER),
    "four states, T 16, 30": Case(0.7, TOWER, 16, 30),
    "m 0.7, gap 0.8, T 8, 30": Case(0.7, ((0.8, 1),), 8, 30),
    "slices independent": Case(0.4, ((0.5, 1),), count=30, correlation=0),
    "correlation 0.99": Case(0.4, ((0.5, 1),), count=50, correlation=0.99),
    "own masses, 6": Case(count=6, wander=0.02),
    "a slow mode, tau 8, 400": Case(count=400, wander=0.005, slow=8),
    "tau 3, 40": Case(count=40, tau=3),
    "a light pion, m 0.08, T 96": Case(0.08, ((0.3, 1),), 96, 50),
    "log-normal noise of 60%": Case(0.4, ((0.5, 1),), noise=0.6, skewed=True),
    "baryon, 20": Case(1.0, ((0.5, 1),), 16, 20, "log", growth=0.3),
    "baryon, gap 0.3, 500": Case(0.6, ((0.3, 1),), 24, 500, "log", growth=0.25),
    "baryon with its partner, all T": Case(1.0, ((0.6, 1),), 32, kind="log", partner=1.3),
    "up to a boundary, m 0.2": Case(0.2, ((0.5, 1),), 46, kind="open"),
}


class Drawn:
    """A new case for each fit, which no constant of the method was chosen on."""

    def samples(self, rng):
        self.kind, self.mass = rng.choice(["cosh", "log"]), rng.uniform(0.15, 1.2)
        gaps = np.cumsum(rng.uniform(0.3, 0.8, rng.integers(4)))
        return Case(
            self.mass,
            tuple((gap, rng.uniform(0.2, 3)) for gap in gaps),
            extent=rng.choice([24, 32, 48, 64]),
            count=(count := round(np.exp(rng.uniform(np.log(4), np.log(1000))))),
            kind=self.kind,
            noise=rng.uniform(0.02, 0.2),
            correlation=rng.uniform(0.5, 0.98),
            growth=rng.uniform(0, 0.25),
            tau=rng.uniform(0.5, max(min(count / 30, 6), 0.5)),
        ).samples(rng)


CASES["all of these drawn at random"] = Drawn()


def study(case, fits, rng):
    """Each accepted fit's distance from the true mass in errors, and its error."""
    found = []
    for _ in range(fits):
        with contextlib.suppress(ds.FitError):
            fit = ds.fit_plateau(case.samples(rng), case.kind)
            found.append(((fit.mass - case.mass) / fit.error, fit.error))
    return np.reshape(found, (-1, 2)).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    options = parser.parse_args()
    print("| Data | Within 1 error | Beyond 3 | Refused | Median error | ms a fit |")
    print("|---|---|---|---|---|---|")
    for number, (name, case) in enumerate(CASES.items()):
        if options.only in name:
            began, rng = time.process_time(), np.random.default_rng([options.seed, number])
            pulls, errors = study(case, options.fits, rng)
            milliseconds = 1000 * (time.process_time() - began) / options.fits
            print(
                f"| {name} | {np.mean(abs(pulls) <= 1):.0%} | {np.mean(abs(pulls) > 3):.1%} "
                f"| {1 - len(pulls) / options.fits:.1%} | {np.median(errors):.2g} "
                f"| {milliseconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
