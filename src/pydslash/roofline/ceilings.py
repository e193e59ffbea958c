"""The machine's ceilings, measured by traced kernels on all ranks at once."""

from dataclasses import dataclass

from pydslash.kernels.buffer import Buffer, Records
from pydslash.kernels.device import Domain
from pydslash.kernels.trace import Item, Type, Value, argument, fma, loop
from pydslash.layout.lattice import Lattice
from pydslash.layout.memory import budget_bytes
from pydslash.roofline.timing import seconds_for

_COMPONENTS = 24
_CHAINS, _CHAIN_LENGTH = 12, 96
_GPU_CACHE = 32 * 2**20
_GPU_PASSES = 64  # one pass through a GPU's cache is over before the next launch has been made


@dataclass(frozen=True)
class Ceilings:
    """GB/s, counting bytes read and written, and GFLOP/s."""

    copy_bandwidth: float
    memory_bandwidth: float  # the better of a copy, and of four streams in and one out
    cache_bandwidth: float
    peak_single: float
    peak_double: float


def _stream(
    item: Item, out: Buffer, inputs: tuple[Buffer, ...], streaming: bool, count: Value
) -> None:
    item = item._replace(site=item.site - item.site // count * count)
    for buffer in inputs:
        buffer.prefetch(item.site + 2)
    first, *others = inputs
    sums = [
        sum((x.load(item.site, i) for x in others), first.load(item.site, i))
        for i in range(_COMPONENTS)
    ]
    out.store(item.site, sums, streaming)


def _multiply_add(item: Item, data: Buffer, passes: Value) -> None:
    chains = [data.load(item.site, index) for index in range(_CHAINS)]
    factor = data.load(item.site, _CHAINS)

    def one_pass(index: Value, chains: list[Value]) -> list[Value]:
        for _ in range(_CHAIN_LENGTH):
            chains = [fma(chain, factor, factor).settled() for chain in chains]
        return chains

    data.store(item.site, [*loop(passes, one_pass, chains), factor])


def _filled(lattice: Lattice, count: int, type: Type, components: int) -> Buffer:
    lanes = lattice.device.lanes(1, type)[1]
    buffer = lattice.device.allocate(count, Records(type, components, lanes, private=True))
    buffer.array.fill(0.5)
    return buffer


def _bandwidth(
    lattice: Lattice, footprint: int, inputs: int, streaming: bool, duration: float, passes: int = 1
) -> float:
    lanes = lattice.device.lanes(1, "f32")[1]
    record = _COMPONENTS * 4 * lanes
    count = max(1, footprint // (record * (inputs + 1)))
    out, *others = (_filled(lattice, count, "f32", _COMPONENTS) for _ in range(inputs + 1))
    launch = lattice.device.bind(
        _stream,
        Domain(range(passes * count), sublattices=lanes),
        out,
        tuple(others),
        streaming,
        argument(count),
    )
    moved = passes * count * record * (inputs + 1) * lattice.ranks.size
    return moved / seconds_for(launch.run, lattice, duration) / 1e9


def _peak(lattice: Lattice, footprint: int, type: Type, duration: float, passes: int) -> float:
    lanes = lattice.device.lanes(1, type)[1]
    count = footprint // Records(type, _CHAINS + 1, lanes).bytes
    data = _filled(lattice, count, type, _CHAINS + 1)
    launch = lattice.device.bind(
        _multiply_add, Domain(range(count), sublattices=lanes), data, argument(passes)
    )
    flops = 2 * _CHAINS * _CHAIN_LENGTH * passes * count * lanes * lattice.ranks.size
    return flops / seconds_for(launch.run, lattice, duration) / 1e9


def measure_ceilings(lattice: Lattice, duration: float) -> Ceilings:
    cache = lattice.device.cache_bytes // lattice.ranks.node_size or _GPU_CACHE
    cache = min(lattice.ranks.gather(cache))
    beyond = min(24 * cache, budget_bytes(lattice) // 2)
    copy, five_streams = (_bandwidth(lattice, beyond, inputs, True, duration) for inputs in (1, 4))
    passes = 1 if lattice.device.cache_bytes else _GPU_PASSES
    return Ceilings(
        copy,
        max(copy, five_streams),
        _bandwidth(lattice, cache // 4, 4, False, duration, passes),
        _peak(lattice, cache // 4, "f32", duration, passes),
        _peak(lattice, cache // 4, "f64", duration, passes),
    )
