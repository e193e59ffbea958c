"""Plots of effective masses, with their plateaus as bands."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pydslash.errors import one_of
from pydslash.io.output import whole_file
from pydslash.measure.fits import Plateau
from pydslash.measure.statistics import Estimate

Curves = Mapping[str, tuple[Estimate, Plateau | None]]

_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_MARKERS = "os^Dv"
_MOST_COLUMNS = 3


def plot_format(path: Path) -> str:
    return one_of(f"the ending of {path.name}", path.suffix, (".png", ".pdf", ".svg"))[1:]


def plot_masses(panels: Mapping[str, Curves], title: str, path: Path, overwrite: bool) -> None:
    """One panel for each entry, with a curve for each of its named effective masses."""
    columns = min(math.ceil(math.sqrt(len(panels))), _MOST_COLUMNS)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(6.4 * columns, 4.2 * rows), layout="constrained")
    for place, (name, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(name, size=10)
        _draw(axes, curves)
    figure.suptitle(title, size=11)
    with whole_file(path, overwrite) as draft:
        figure.savefig(draft, format=plot_format(path), dpi=200 / columns**0.5)


def _draw(axes: Axes, curves: Curves) -> None:
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS))
    for (name, (effective, plateau)), (colour, marker) in zip(curves.items(), styles, strict=False):
        # The points end where the signal does; what follows would set the scale.
        lost = ~(effective.value[1:] > 2 * effective.error[1:])
        end = max(1 + int(np.argmax([*lost, True])), plateau.window[1] + 1 if plateau else 0)
        times = np.arange(1, end) if not plateau or plateau.window[0] else np.arange(end)
        label = f"{name}  {with_error(plateau.mass, plateau.error)}" if plateau else name
        values, errors = effective.value[times], effective.error[times]
        axes.errorbar(times, values, errors, fmt=marker, color=colour, ms=4, capsize=2, label=label)
        if plateau:
            span = np.add(plateau.window, (-0.3, 0.3))
            low, high = plateau.mass - plateau.error, plateau.mass + plateau.error
            axes.fill_between(span, low, high, color=colour, alpha=0.25, linewidth=0)
            axes.plot(span, [plateau.mass] * 2, color=colour, linewidth=1)
    axes.set(xlabel="$t / a$", ylabel=r"$a\,m_\mathrm{eff}$")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color="0.92")
    axes.legend(fontsize=9, frameon=False, ncols=1 + len(curves) // 9)


def with_error(value: float, error: float) -> str:
    """Such as 0.690(12): two digits of the error, in units of the value's last digit."""
    if not error:
        return f"{value:.6g}(0)"
    decimals = max(1 - int(f"{error:.1e}".split("e")[1]), 0)
    return f"{value:.{decimals}f}({error * 10**decimals:.0f})"
