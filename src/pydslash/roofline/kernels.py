"""Timings of the real hopping term, through the public operator, set against the ceilings."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydslash.errors import DslashError
from pydslash.gauge.gauge import Gauge
from pydslash.layout.spinor import Spinor
from pydslash.roofline.ceilings import Ceilings
from pydslash.roofline.model import FLOPS, MOST_REUSED, arithmetic_intensity
from pydslash.roofline.timing import seconds_for
from pydslash.wilson.hop_links import link_storage
from pydslash.wilson.operator import Wilson

_TOLERANCE = {"double": 1e-13, "single": 1e-6, "half": 2e-4, "fixed": 2e-3}
_MOST_SHARING = 16


@dataclass(frozen=True)
class Timing:
    """`intensity` is the model's at its least traffic, and `bandwidth` what that implies in GB/s.

    `reuse` is the least R at which the measured memory bandwidth allows the rate, and
    `share_of_roof` the rate over the lower of the memory roof and the peak.
    """

    precision: str
    compression: int
    sources: int
    gflops: float
    intensity: float
    bandwidth: float
    reuse: float
    share_of_roof: float
    share_of_copy: float
    integers: bool = False  # whether `gflops` counts operations on 16-bit integers


def check_result(
    method: Callable[[Wilson, Spinor], Spinor], dirac: Wilson, psi: Spinor, result: Spinor
) -> None:
    """Compare the last column of `method`'s result with the plainest kernel's."""
    csw = dirac.action.csw_space, dirac.action.csw_time
    plain = Wilson(dirac.gauge, mass=dirac.mass, csw=csw, compression=18)
    expected = method(plain, psi[-1].astype("double"))
    error = ((result[-1].astype("double") - expected).norm2() / expected.norm2()) ** 0.5
    if not error <= _TOLERANCE[dirac.precision]:
        raise DslashError(f"the {dirac.precision} kernel is wrong by {error:.1e} on this machine")


def time_kernels(
    gauge: Gauge,
    ceilings: Ceilings,
    precisions: Sequence[str],
    sources: Sequence[int],
    duration: float,
) -> Iterator[Timing]:
    lattice = gauge.lattice
    for precision in precisions:
        for count in sources:
            psi = Spinor.noise(lattice, count, precision=precision)
            out = Spinor.empty(lattice, count, precision)
            stored = (link_storage(gauge.links, count, precision, n) for n in (18, 12))
            fastest = {2 * storage.size: math.inf for storage in stored}
            for compression in [*fastest] * 2:  # twice, since fresh memory is slow for a while
                dirac = Wilson(gauge, mass=0, precision=precision, compression=compression)
                seconds = seconds_for(partial(dirac.dslash, psi, out), lattice, duration / 2)
                fastest[compression] = min(fastest[compression], seconds)
                check_result(Wilson.dslash, dirac, psi, out)
            for compression, seconds in fastest.items():
                gflops = FLOPS * lattice.volume * count / seconds / 1e9
                yield _timing(dirac, out, compression, gflops, ceilings)
            del psi, out, dirac
            gauge.links.derived.clear()


def _timing(
    dirac: Wilson, out: Spinor, compression: int, gflops: float, ceilings: Ceilings
) -> Timing:
    precision, count = dirac.precision, len(out)
    links = link_storage(dirac.gauge.links, count, precision, compression)
    model = partial(
        arithmetic_intensity,
        precision,
        2 * links.size,
        min(count, _MOST_SHARING),
        streaming=out.field.overwritten().streaming or dirac.lattice.device.name == "cuda",
        link_precision=links.precision,
    )
    most, least = 1 / model(reuse=0), 1 / model(reuse=MOST_REUSED)  # bytes for each flop
    reuse = MOST_REUSED * (most - ceilings.memory_bandwidth / gflops) / (most - least)
    peak = ceilings.peak_double if precision == "double" else ceilings.peak_single
    integers = out.field.traced.storage.precision == "fixed"
    peak *= 2 if integers else 1  # a vector holds twice as many
    return Timing(
        precision,
        compression,
        count,
        gflops,
        intensity=1 / least,
        bandwidth=gflops * least,
        reuse=min(max(reuse, 0), MOST_REUSED),
        share_of_roof=gflops / min(peak, ceilings.memory_bandwidth / least),
        share_of_copy=gflops * least / ceilings.copy_bandwidth,
        integers=integers,
    )
