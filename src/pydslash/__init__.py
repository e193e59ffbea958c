"""Lattice QCD quark propagators on CPUs and GPUs, in pure Python.

gauge = pydslash.load_gauge("cfg.ildg")
dirac = pydslash.Wilson(gauge, kappa=0.155)
pion = pydslash.meson(pydslash.propagator(dirac))
"""

import importlib
from typing import TYPE_CHECKING, Any

from pydslash.errors import (
    ConvergenceError,
    DeviceError,
    DslashError,
    FileError,
    InputError,
    LaunchError,
    MemoryBudgetError,
)
from pydslash.parallel.launcher import end_job_on_errors
from pydslash.version import __version__ as __version__

if TYPE_CHECKING:
    from pydslash.gauge.gauge import Gauge
    from pydslash.gauge.loading import load_gauge
    from pydslash.layout.lattice import Lattice
    from pydslash.layout.spinor import Spinor
    from pydslash.measure.covariant import gaussian_smear, shift
    from pydslash.measure.loops import loops
    from pydslash.measure.meson import meson
    from pydslash.measure.nucleon import nucleon
    from pydslash.measure.propagator import Propagator, propagator
    from pydslash.measure.saving import save_propagator
    from pydslash.measure.sources import (
        Source,
        momentum_source,
        noise_sources,
        point_source,
        wall_source,
    )
    from pydslash.measure.three_point import conserved_current, sequential_source, three_point
    from pydslash.mrhs.solve import Solution, solve, solve_stream
    from pydslash.roofline.model import arithmetic_intensity
    from pydslash.wilson.gamma import gamma
    from pydslash.wilson.operator import Wilson

# Names are imported on first use, so that `dslash --help` need not wait for NumPy and LLVM.
_HOMES = {
    "load_propagator": "measure.saving",
    "heatbath": "gauge.heatbath",
    "stout_smear": "gauge.smearing",
    "ape_smear": "gauge.smearing",
    "fix_gauge": "gauge.fixing",
    "run": "runs.running",
    "load_results": "runs.results",
    "jackknife": "measure.statistics",
    "effective_mass": "measure.statistics",
    "fit_plateau": "measure.statistics",
    "Gauge": "gauge.gauge",
    "load_gauge": "gauge.loading",
    "Lattice": "layout.lattice",
    "Spinor": "layout.spinor",
    "Source": "measure.sources",
    "point_source": "measure.sources",
    "wall_source": "measure.sources",
    "momentum_source": "measure.sources",
    "noise_sources": "measure.sources",
    "gaussian_smear": "measure.covariant",
    "shift": "measure.covariant",
    "nucleon": "measure.nucleon",
    "loops": "measure.loops",
    "sequential_source": "measure.three_point",
    "three_point": "measure.three_point",
    "conserved_current": "measure.three_point",
    "meson": "measure.meson",
    "Propagator": "measure.propagator",
    "propagator": "measure.propagator",
    "save_propagator": "measure.saving",
    "Solution": "mrhs.solve",
    "solve": "mrhs.solve",
    "solve_stream": "mrhs.solve",
    "arithmetic_intensity": "roofline.model",
    "gamma": "wilson.gamma",
    "Wilson": "wilson.operator",
}
__all__ = [
    "ConvergenceError",
    "DeviceError",
    "DslashError",
    "FileError",
    "Gauge",
    "InputError",
    "Lattice",
    "LaunchError",
    "MemoryBudgetError",
    "Propagator",
    "Solution",
    "Source",
    "Spinor",
    "Wilson",
    "arithmetic_intensity",
    "conserved_current",
    "gamma",
    "gaussian_smear",
    "load_gauge",
    "loops",
    "meson",
    "momentum_source",
    "noise_sources",
    "nucleon",
    "point_source",
    "propagator",
    "save_propagator",
    "sequential_source",
    "shift",
    "solve",
    "solve_stream",
    "three_point",
    "wall_source",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pydslash' has no attribute {name!r}")
    return getattr(importlib.import_module(f"pydslash.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


end_job_on_errors()
