"""Links as the stencil reads them: all eight legs of each site, in the order of its sites."""

from typing import Any, NamedTuple

import numpy as np

from pydslash.errors import InputError
from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.complex import Complex, Vector, flat, third_row
from pydslash.kernels.trace import Item, Value, argument, constant
from pydslash.layout.field import Layout
from pydslash.layout.fixed import Scaled
from pydslash.layout.links import NOT_SU3, Axis, Links, LinkView
from pydslash.layout.storage import Storage

Compression = int | str
COMPRESSIONS = ("auto", 18, 12)

# How far the third row may be from SU(3)'s for "auto" to drop it.
_WORKING_PRECISION = {"double": 2e-15, "single": 5e-7, "half": 2e-5}
_FIXED_NORM = 1 + 10 * NOT_SU3  # above that of any link that passes for SU(3)
_FEW_COLUMNS = 2
_CACHED_SITES = 10_000


class HopLinks(NamedTuple):
    """U_mu(x) for each forward leg, and U_mu(x - mu) for each backward one."""

    buffer: Buffer
    storage: Storage
    tile: int  # so many sites lie side by side for each leg
    norm: Any  # what the stored links must be multiplied by

    def record(self, site: Value, leg: Value | int) -> Value:
        if self.tile == 1:
            return site * 8 + leg
        within = site & (self.tile - 1)
        return (site - within) * 8 + leg * self.tile + within

    def prefetch(self, site: Value, ahead: Value) -> None:
        self.buffer.prefetch(self.record(ahead, 0), count=8)

    def unpacked(self, item: Item, leg: int, integers: bool) -> dict[int, Complex]:
        """The entries that cost arithmetic, by 3 * row + column. Others are read when needed."""
        stored = self.storage.load(self.buffer, self.record(item.site, leg))
        stored = stored.integers if integers and isinstance(stored, Scaled) else list(stored)
        converted = self.storage.precision in ("half", "fixed") and not integers
        entries = dict(enumerate(stored)) if converted else {}
        if self.storage.size == 6:
            entries |= dict(enumerate(third_row(stored[:3], stored[3:]), start=6))
        return {index: entry.map(Value.settled) for index, entry in entries.items()}

    def entry(self, item: Item, leg: int, index: int) -> Vector:
        return self.storage.load(self.buffer, self.record(item.site, leg), [index])


class LinksAsRead(NamedTuple):
    """Like `HopLinks`, from the gauge field's own memory. It is slower, but is no second copy."""

    links: LinkView
    offsets: tuple[Value, ...]  # of each leg's link from the site's position
    norm: int = 1

    def _records(self, site: Value, leg: int) -> list[Value]:
        positions = self.links.positions
        lanes = (constant(lane, "i32") for lane in range(positions.records.lanes))
        return [positions.gather(site, lane) + self.offsets[leg] for lane in lanes]

    def prefetch(self, site: Value, ahead: Value) -> None:
        """The table may end before `ahead`, but stored sites mostly lie two steps apart along x."""
        for leg in range(8):
            for lane, record in enumerate(self._records(site, leg)):
                self.links.buffer.prefetch(record + 2 * (ahead - site), purpose=(leg, lane))

    def unpacked(self, item: Item, leg: int, integers: bool) -> dict[int, Complex]:
        return {}

    def entry(self, item: Item, leg: int, index: int) -> Vector:
        """Each sub-lattice's number is broadcast to its lanes, which is cheaper than a gather."""
        buffer, records = self.links.buffer, self._records(item.site, leg)
        number, *others = (
            Complex(*(buffer.load(r, 2 * index + i) for i in (0, 1))) for r in records
        )
        for lane, other in enumerate(others, start=1):
            number = other.where((item.lane & len(others)).equals(lane), number)
        return [number]


def _leg_offsets(links: Links) -> list[int]:
    axes = [links.axis(mu) for mu in range(4)]
    return [int(axis.start.number - back * axis.step.number) for axis in axes for back in (0, 1)]


def links_as_read(links: Links, layout: Layout) -> LinksAsRead:
    return LinksAsRead(links.view(layout.geometry), tuple(map(argument, _leg_offsets(links))))


def check_compression(links: Links, compression: Compression) -> None:
    if compression == 12 and links.quality.third_row > NOT_SU3:
        raise InputError(
            f"compression=12 rebuilds each link's third row as in SU(3), but these links differ "
            f'from that by up to {links.quality.third_row:.1e}; use 18 or "auto"'
        )


def link_storage(links: Links, count: int, precision: str, compression: Compression) -> Storage:
    """How to store the links for `count` columns."""
    on_cpu = links.lattice.device.name == "cpu"
    precision = Storage.on(links.lattice.device, precision, 9).precision
    if precision == "fixed" and links.quality.defect > NOT_SU3:
        precision = "single"  # no common scale would suit such links
    if precision == "fixed":  # rebuilding a row would cost a rounding, and more time than it saves
        return Storage(precision, 9, bounded=True)
    # Unpacking a link pays only if it comes from memory and serves few columns.
    packs = count <= _FEW_COLUMNS and (not on_cpu or links.lattice.local_volume > _CACHED_SITES)
    if compression == "auto":
        exact = links.quality.third_row <= _WORKING_PRECISION[precision]
        compression = 12 if exact and packs else 18
    if precision == "half" and not (packs and links.quality.largest < 1 + NOT_SU3):
        precision = "single"
    return Storage(precision, int(compression) // 2, bounded=True)


def _copy(item: Item, target: HopLinks, links: LinkView, offsets: Buffer) -> None:
    leg = item.block
    link = flat(links.link(item, Axis(offsets.load(leg), leg)))
    link = link if target.norm == 1 else [entry * (1 / target.norm) for entry in link]
    target.storage.store(target.buffer, target.record(item.site, leg), link[: target.storage.size])


def hop_links(links: Links, layout: Layout, storage: Storage) -> HopLinks:
    """Made once for each gauge field, geometry and storage, and shared by its operators."""
    geometry, device = layout.geometry, layout.lattice.device
    key = (geometry, storage)
    if key not in links.derived:
        sites = -(-2 * geometry.size // device.tile) * device.tile
        buffer = device.allocate(8 * sites, storage.records(geometry.sublattices))
        arguments = (
            links.view(geometry),
            device.table(np.array(_leg_offsets(links)), Records("i64")),
        )
        norm = _FIXED_NORM if storage.precision == "fixed" else 1
        result = HopLinks(buffer, storage, device.tile, norm)
        layout._replace(sources=1, blocks=8).bind(_copy, geometry.sites(), result, *arguments).run()
        links.derived[key] = result
    found: HopLinks = links.derived[key]
    return found
