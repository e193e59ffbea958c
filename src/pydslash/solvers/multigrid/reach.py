"""Where the terms of a coarse product find their sites, on this rank or another."""

import numpy as np

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import Item, argument
from pydslash.layout.columns import Step
from pydslash.layout.field import Field
from pydslash.layout.geometry import EDGE_BITS
from pydslash.parallel.exchange import Exchange, Message
from pydslash.parallel.grid import neighbour
from pydslash.solvers.multigrid.grids import Grid
from pydslash.solvers.multigrid.matrices import Columns, Terms, each_column


def _stage(item: Item, out: Columns, field: Columns, sites: Buffer) -> None:
    site, group = out.split(item)
    there = item._replace(site=sites.load(site).to("i64") * out.groups + group)
    out.store(item, item.block, field.load(there, item.block))


class Reach:
    """The `terms` of the sites of `parity`: the eight legs if it `hops`, or else the site itself.

    Only where legs lead to other ranks is a field copied: its own sites, then those for other
    ranks, which those from other ranks follow.
    """

    def __init__(self, grid: Grid, parity: int | None, count: int, hops: bool) -> None:
        self.grid = grid
        self.exchange: Exchange | None = None
        whole, table = grid.lattice.geometry(1), np.arange(grid.lattice.local_volume)[:, None]
        if hops:
            table = whole.neighbour_table() >> EDGE_BITS
            if whole.faces:
                self._add_other_ranks(table, parity, count)
        legs = argument(table.shape[1])
        self.terms = Terms(
            grid.lattice.device.table(table, Records("i32")), legs, argument(0), legs
        )

    def _add_other_ranks(self, table: np.ndarray, parity: int | None, count: int) -> None:
        lattice, whole = self.grid.lattice, self.grid.lattice.geometry(1)
        read = whole.sites(None if parity is None else 1 - parity)
        faces = {leg: f.ravel() if parity is None else f[parity] for leg, f in whole.faces.items()}
        copied = np.concatenate([read, *(table[face, leg] for leg, face in faces.items())])
        self.copy = Columns.empty(self.grid, count, 2 * len(copied) - len(read))
        self.sites = lattice.device.table(copied, Records("i32"))
        table -= read.start
        array, sent, messages = self.copy.buffer.array, len(read), []
        for leg, face in faces.items():
            received, step = sent + len(copied) - len(read), (-1) ** leg
            table[face, leg] = received + np.arange(len(face))
            to, source = (neighbour(lattice.grid, lattice.rank, leg // 2, s) for s in (-step, step))
            outgoing, incoming = (array[at : at + len(face)].reshape(-1) for at in (sent, received))
            messages.append(Message(outgoing, to, incoming, source))
            sent += len(face)
        self.exchange = Exchange(lattice.ranks, lattice.device, messages)

    def to(self, field: Field) -> tuple[list[Launch | Step], Columns]:
        """The steps after which the terms find `field` in these columns."""
        columns = Columns.of(self.grid, field)
        if not self.exchange:
            return [], columns
        rows = range(self.sites.array.size * columns.groups)
        domain = each_column(self.grid, field.layout.columns, rows)
        copy = self.grid.lattice.device.bind(_stage, domain, self.copy, columns, self.sites)
        return [copy, self.exchange.start, self.exchange.finish], self.copy
