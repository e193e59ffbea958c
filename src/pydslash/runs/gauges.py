"""What a run knows of a gauge file, and whether two hold one configuration, or one ensemble."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydslash.errors import FileError
from pydslash.gauge.gauge import Gauge
from pydslash.gauge.loading import load_gauge
from pydslash.io.output import about
from pydslash.kernels.device import Device
from pydslash.layout.identity import Identity
from pydslash.parallel.grid import spelled
from pydslash.parallel.ranks import ranks_of

# Both are over the root of the volume. An ensemble's plaquettes scatter by 0.1 to 0.3 of that.
_SPREAD, _ROUNDING = 1.5, 2e-6


class MisfitError(FileError):
    """A gauge file is sound, but does not belong with the others."""


@dataclass(frozen=True)
class Fingerprint:
    """A file's bytes. While `stamp` stays the same, it need not be read again."""

    sha256: str
    stamp: str

    @classmethod
    def of(cls, path: Path, known: Self | None = None) -> Self:
        if known and known.is_of(path):
            return known
        stamp = _stamp(path)
        with about(path), path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), stamp)

    def is_of(self, path: Path) -> bool:
        """Stamps of layout 1 end before the inode."""
        return f"{_stamp(path)} ".startswith(f"{self.stamp} ")


def _stamp(path: Path) -> str:
    with about(path):
        status = path.stat()
        if not path.is_file():
            raise FileError("this is a directory or a stream, not a file")
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


@dataclass(frozen=True)
class GaugeFacts:
    """`identity` has the numbers of the links' own identity. Results of layout 1 hold none."""

    file: Fingerprint
    dims: tuple[int, ...]
    open_boundary: bool
    plaquette: float
    identity: tuple[float, ...] | None

    @property
    def rounding(self) -> float:
        """How far another precision can move the plaquette."""
        return _ROUNDING / math.prod(self.dims) ** 0.5

    def same(self, other: Self, names: Sequence[str], in_gauge: bool = False) -> bool:
        """Whether the files of these two `names` hold one configuration.

        Without identities the plaquette decides. Among thousands, two are near by chance, so then
        the names' numbers must agree too.
        """
        if self.file.sha256 == other.file.sha256:
            return True
        if abs(self.plaquette - other.plaquette) > 1e-5:  # which settles nearly every pair, quickly
            return False
        if self.identity and other.identity:
            mine, its = map(Identity.from_numbers, (self.identity, other.identity))
            return mine.same_gauge(its) if in_gauge else mine.same_configuration(its)
        if abs(self.plaquette - other.plaquette) > self.rounding or self.dims != other.dims:
            return False
        one, another = ({*map(int, re.findall(r"\d+", Path(name).name))} for name in names)
        return one <= another or another <= one or abs(self.plaquette - other.plaquette) < 1e-14


def check_ensemble(
    gauges: Mapping[str, GaugeFacts], ensemble: Sequence[GaugeFacts], spread: float | None
) -> None:
    """Refuse links that the chain which made `ensemble` cannot have made."""
    if not ensemble:
        return
    usual = sorted(ensemble, key=lambda each: each.plaquette)[len(ensemble) // 2]
    limit = spread or _SPREAD * ((1 + 1 / len(ensemble)) / math.prod(usual.dims)) ** 0.5
    for name, gauge in gauges.items():
        if gauge.dims != usual.dims:
            cause = f"is {spelled(gauge.dims)}, but the ensemble is {spelled(usual.dims)}"
        elif gauge.open_boundary != usual.open_boundary:
            mine, its = ("open", "periodic") if gauge.open_boundary else ("periodic", "open")
            cause = f"is {mine} in time, but the ensemble is {its}"
        elif abs(gauge.plaquette - usual.plaquette) > limit:
            cause = (
                f"has the plaquette {gauge.plaquette:.5f}, but the ensemble has "
                f"{usual.plaquette:.5f}, and `gauge.plaquette_spread` allows {limit:.2g}"
            )
        else:
            continue
        raise MisfitError(f"{name} {cause}. Each ensemble needs an `output` folder of its own")


def read_gauge(
    path: Path,
    dims: Sequence[int] | None,
    verify: bool,
    device: str | Device = "cpu",
    comm: Any = None,
    grid: Sequence[int] | None = None,
    known: Fingerprint | None = None,
) -> tuple[Gauge, GaugeFacts]:
    """Collective."""
    ranks = ranks_of(comm)
    before = ranks.on_first(lambda: Fingerprint.of(path, known))
    try:
        gauge = load_gauge(path, device, comm=comm, grid=grid, dims=dims, verify=verify)
    except FileError as error:  # its advice must be one that a run can follow
        advice = "gauge.verify = false in the run file"
        raise FileError(str(error).replace("verify=False or --no-verify", advice)) from None
    if ranks.on_first(lambda: Fingerprint.of(path, before)).sha256 != before.sha256:
        raise FileError(f"{path}: the file changed while it was read")
    identity = gauge.links.identity.numbers  # a smeared file states that of its source
    facts = GaugeFacts(before, gauge.lattice.dims, gauge.open_boundary, gauge.plaquette(), identity)
    return gauge, facts
