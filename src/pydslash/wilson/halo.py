"""The half spinors that cross between ranks: one message for each face, for all columns."""

from pydslash.kernels.buffer import Records
from pydslash.kernels.device import Launch
from pydslash.kernels.trace import argument
from pydslash.layout.field import Layout
from pydslash.layout.storage import Storage
from pydslash.parallel.exchange import Exchange, Message
from pydslash.parallel.grid import neighbour
from pydslash.wilson.stencil import Halo, Legs, Neighbours, pack


class Halos:
    """The buffers and requests for hopping onto one parity, either one, of a layout."""

    def __init__(self, layout: Layout, precision: str) -> None:
        self.layout = layout
        lattice, geometry = layout.lattice, layout.geometry
        storage = Storage.on(lattice.device, precision, 6)
        lanes = layout.sources * geometry.sublattices
        self.outgoing: dict[int, Halo] = {}
        self.incoming: dict[int, Halo] = {}
        messages = []
        for leg, face in geometry.faces.items():
            mu, step, slots = leg // 2, (-1) ** leg, face.shape[1]
            moved = geometry.directions[mu].moved
            lane_bits = (lanes - 1) ^ (moved & -moved)
            records = storage.records(2 ** lane_bits.bit_count(), lane_bits)
            sent, received = (lattice.device.allocate(layout.blocks * slots, records) for _ in "io")
            self.outgoing[leg] = Halo(sent, storage, argument(slots))
            self.incoming[leg] = Halo(received, storage, argument(slots))
            to, source = (neighbour(lattice.grid, lattice.rank, mu, s) for s in (-step, step))
            messages.append(Message(sent.array, to, received.array, source))
        self.exchange = Exchange(lattice.ranks, lattice.device, messages)

    def reaching(self, legs: Legs) -> Legs:
        """These legs for sites that border other ranks."""
        halos = tuple(map(self.incoming.get, range(8)))
        return legs._replace(halos=halos, slots=self.layout.geometry.slots)

    def packing(self, neighbours: Neighbours, parity: int) -> list[Launch]:
        launches = []
        neighbours = neighbours._replace(integers=neighbours.field.storage.precision == "fixed")
        for leg, halo in self.outgoing.items():
            sites = self.layout.geometry.faces[leg][parity]
            face = self.layout.lattice.device.table(sites, Records("i32"))
            launches.append(self.layout.bind(pack, range(len(sites)), neighbours, leg, face, halo))
        return launches
