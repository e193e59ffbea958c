"""Plots of effective masses, each on axes of its own, with its fitted energy as a band."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pydslash.errors import one_of
from pydslash.io.output import whole_file
from pydslash.measure.fits import Plateau
from pydslash.measure.statistics import Estimate, with_error

_POINTS, _FIT, _UNFITTED = "#0072B2", "#D55E00", "0.55"
_MOST_COLUMNS, _MOST_PIXELS = 4, 40e6


class Panel(NamedTuple):
    """Without a `plateau`, `note` says why there is none."""

    name: str
    ends: str
    effective: Estimate
    plateau: Plateau | None
    note: str


def plot_format(path: Path) -> str:
    return one_of(f"the ending of {path.name}", path.suffix, (".png", ".pdf", ".svg"))[1:]


def plot_masses(rows: Sequence[Sequence[Panel]], title: str, path: Path, overwrite: bool) -> None:
    """Long rows are broken, and many are set side by side, for a page of a fair shape."""
    across = min(max(map(len, rows)), _MOST_COLUMNS)
    lines = [row[start : start + across] for row in rows for start in range(0, len(row), across)]
    abreast = math.ceil(math.sqrt(len(lines) / across / 4))
    columns, down = across * abreast, -(-len(lines) // abreast)
    width, height = 4.6 * columns, 3.5 * down + 0.4
    figure = Figure(figsize=(width, height))
    # Margins in inches, since a layout engine takes minutes over hundreds of panels.
    grid = figure.add_gridspec(
        down,
        columns,
        left=0.8 / width,
        right=1 - 0.15 / width,
        bottom=0.55 / height,
        top=1 - 0.95 / height,
        wspace=0.25,
        hspace=0.45,
    )
    for place, line in enumerate(lines):
        for column, panel in enumerate(line, place // down * across):
            _draw(figure.add_subplot(grid[place % down, column]), panel)
    figure.suptitle(title, size=11, y=1 - 0.12 / height, parse_math=False)
    dpi = min(150, math.sqrt(_MOST_PIXELS / (width * height)))
    with whole_file(path, overwrite) as draft:
        figure.savefig(draft, format=plot_format(path), dpi=dpi)


def _draw(axes: Axes, panel: Panel) -> None:
    plateau, values, errors = panel.plateau, panel.effective.value, panel.effective.error
    first, last = plateau.window if plateau else (1, 0)
    lost = ~(values > 2 * errors)[last + 1 :]
    times = np.arange(min(first, 1), min(last + 2 + int(np.argmax([*lost, True])), len(values)))
    times = times[np.isfinite(errors[times])]
    fitted = (first <= times) & (times <= last)
    for chosen, colour in (times[fitted], _POINTS), (times[~fitted], _UNFITTED):
        axes.errorbar(chosen, values[chosen], errors[chosen], fmt="o", c=colour, ms=3.5, capsize=2)
    if plateau:
        mass, error = plateau.mass, plateau.error
        axes.axhspan(mass - error, mass + error, color=_FIT, alpha=0.2, linewidth=0)
        axes.axhline(mass, color=_FIT, linewidth=1)
    if len(times):
        axes.set_xlim(times[0] - 0.6, times[-1] + 0.6)
        low, high = _limits(values[times], errors[times], plateau)
        if low < high:
            axes.set_ylim(low, high)
            for beyond, edge, marker in (
                (values[times] > high, high, "^"),
                (values[times] < low, low, "v"),
            ):
                axes.plot(
                    times[beyond], [edge] * beyond.sum(), marker, c=_UNFITTED, ms=4, clip_on=False
                )
    result = with_error(plateau.mass, plateau.error) if plateau else panel.note
    axes.set_title(f"{panel.name}:  {result}\n{panel.ends}", size=9)
    axes.set(xlabel="$t / a$", ylabel=r"$a\,m_\mathrm{eff}$")
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(color="0.92")


def _limits(values: np.ndarray, errors: np.ndarray, plateau: Plateau | None) -> tuple[float, float]:
    """Neither a noisy point nor the fall of the first few may set the scale."""
    usual = float(np.median(errors))
    centre, error = (plateau.mass, plateau.error) if plateau else (np.median(values), usual)
    reach = max(12 * max(usual, error), 2 * np.median(abs(values - centre)))
    shown = (errors <= 2 * usual) & (abs(values - centre) <= reach)
    low = (values - errors)[shown].min(initial=centre - 2 * error)
    high = (values + errors)[shown].max(initial=centre + 2 * error)
    return low - 0.15 * (high - low), high + 0.15 * (high - low)
