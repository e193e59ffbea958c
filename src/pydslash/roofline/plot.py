"""The roofline plot."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from pydslash.roofline.ceilings import Ceilings
from pydslash.roofline.kernels import Timing

_COLOURS = {
    "double": "#0072B2",
    "single": "#D55E00",
    "half": "#009E73",
    "fixed": "#CC79A7",
}  # safe for colour blindness
_MARKERS = "os^Dv<>ph*"


def draw(
    ceilings: Ceilings, timings: Sequence[Timing], title: str, file: BinaryIO, format: str
) -> None:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    intensities = [timing.intensity for timing in timings]
    ridge = ceilings.peak_single / ceilings.memory_bandwidth
    low, high = min(*intensities, ridge) / 2, max(*intensities, ridge) * 2.5
    bottom = min(low * ceilings.memory_bandwidth, min(timing.gflops for timing in timings)) / 1.2
    top = 1.5 * max(ceilings.peak_single, *(timing.gflops for timing in timings))
    axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(bottom, top))
    for name, bandwidth, style in (
        ("memory", ceilings.memory_bandwidth, "-"),
        ("cache", ceilings.cache_bandwidth, ":"),
    ):
        x = np.array([low, max(low, ceilings.peak_single / bandwidth)])
        axes.plot(
            x,
            x * bandwidth,
            style,
            color="0.25",
            linewidth=1.2,
            label=f"{name}, {bandwidth:.0f} GB/s",
        )
    for name, peak in (("single", ceilings.peak_single), ("double", ceilings.peak_double)):
        start = peak / max(ceilings.cache_bandwidth, ceilings.memory_bandwidth)
        axes.plot([start, high], [peak, peak], color=_COLOURS[name], linewidth=1.2)
        text = f"{name} peak, {peak:.0f} GFLOP/s"
        axes.annotate(
            text,
            (high, peak),
            (-4, 3),
            textcoords="offset points",
            ha="right",
            size=8,
            color=_COLOURS[name],
        )
    markers = {
        count: _MARKERS[i % len(_MARKERS)]
        for i, count in enumerate(sorted({t.sources for t in timings}))
    }
    for timing in timings:
        colour = _COLOURS[timing.precision]
        face = colour if timing.compression == 18 else "none"
        axes.plot(
            timing.intensity,
            timing.gflops,
            markers[timing.sources],
            color=colour,
            markerfacecolor=face,
        )

    def key(label: str, marker: str = "o", colour: str = "0.25", face: str | None = None) -> Line2D:
        return Line2D(
            [],
            [],
            linestyle="",
            marker=marker,
            color=colour,
            markerfacecolor=face or colour,
            label=label,
        )

    labels = {t.precision: t.precision + " (integer operations)" * t.integers for t in timings}
    handles = [
        *axes.get_legend_handles_labels()[0],
        *(key(label, colour=_COLOURS[name]) for name, label in labels.items()),
        *(key(f"{count} source{'s' * (count > 1)}", marker) for count, marker in markers.items()),
        key("open: 12-real links", face="none"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, fontsize=8, frameon=False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.92")
    axes.set(xlabel="Arithmetic intensity (flop/byte)", ylabel="Dslash rate (GFLOP/s)")
    axes.set_title(title, size=10)
    figure.savefig(file, format=format, dpi=200)
