"""The traffic model of the hopping term."""

from pydslash.errors import InputError, one_of, real_number, whole_number
from pydslash.layout.storage import Storage, checked_precision

FLOPS = 1320  # for each site and source, as the field counts them
MOST_REUSED = 7


def arithmetic_intensity(
    precision: str = "single",
    compression: int = 18,
    sources: int = 1,
    reuse: float = MOST_REUSED,
    streaming: bool = True,
    link_precision: str | None = None,
) -> float:
    """Flop per byte of memory traffic: 1320 / (8 G / N + (9 - R + r) S).

    G and S are the bytes of a link and of a spinor, N the `sources` that share a link, and R the
    neighbour spinors that come from cache (`reuse`, 0 to 7). r is 0 with `streaming` stores and 1
    otherwise. Links have the spinors' `precision` unless `link_precision` is given.
    """
    if not 0 <= real_number("reuse", reuse) <= MOST_REUSED:
        raise InputError(f"reuse must lie from 0 to {MOST_REUSED}, not {reuse}")
    size = one_of("compression", compression, (18, 12)) // 2
    link = (
        Storage(checked_precision(link_precision or precision), size, bounded=True).records(1).bytes
    )
    spinor = Storage(checked_precision(precision), 12).records(1).bytes
    shared = 8 * link / whole_number("sources", sources, least=1)
    return FLOPS / (shared + (9 - reuse + (not streaming)) * spinor)
