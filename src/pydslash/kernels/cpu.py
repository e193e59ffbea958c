"""The CPU back end: LLVM vectors, compiled once and run on Numba's threads."""

import ctypes
import hashlib
import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from pydslash.errors import DeviceError, MemoryBudgetError
from pydslash.kernels import cache, host, llvm_source, naming
from pydslash.kernels.buffer import CACHE_LINE, DTYPES, Array, address_of
from pydslash.kernels.device import Compiled, Device, Domain, words_of
from pydslash.kernels.program import Parameter, Program
from pydslash.kernels.trace import Type

_MOST_CHUNKS, _MOST_SUMS = 1024, 512
_SMALLEST_CHUNK = 8
_GROUP_COLUMNS = 16  # blocks with up to this many columns in all share a chunk's links in cache
_THREADED_ITEMS = 4096  # fewer sites and columns do not repay waking threads, or importing Numba
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def target_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=3, reloc="pic", codemodel="small")


def optimised(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Only variables are turned into registers: the trace's order of operations is deliberate."""
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


_loaded: dict[tuple[str, str], tuple[llvm.ExecutionEngine, int]] = {}  # engines keep code in memory


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:32]


def _load(symbol: str, source: Callable[[], str], features: str) -> int:
    """The address of the compiled source. The symbol holds the source's hash."""
    if (symbol, features) not in _loaded:
        target = (llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
        machine = target_machine(*target)

        def build() -> bytes:
            text = source()
            if not symbol.endswith(_digest(text)):
                raise DeviceError("pydslash's files changed while it ran: start it again")
            return machine.emit_object(optimised(text.replace(llvm_source.ENTRY, symbol), machine))

        code = cache.cached(
            symbol.rpartition("_")[0], f"{llvm.llvm_version_info} {target} {symbol}", build
        )
        # The small code model needs constants within 2 GiB of code, as this manager keeps them.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _loaded[symbol, features] = engine, engine.get_function_address(symbol)
    return _loaded[symbol, features][1]


class Cpu(Device):
    """The host's cores. `vector_bits` holds the generator to another width than the host's."""

    name, xp, slab_sites, fixed_point = "cpu", np, 1024, True

    def __init__(self, threads: int, vector_bits: int | None = None) -> None:
        super().__init__()
        self.threads, self.vector_bits = threads, vector_bits or host.vector_bits()
        self.cache_bytes = max(host.cache_bytes().values())
        features = llvm.get_host_cpu_features().flatten()
        register_bits = min(self.vector_bits, host.vector_bits())
        self.target = llvm_source.Target(host.features(), self.vector_bits, register_bits)
        self.features = features + ",-avx512f" * (
            "avx512f" in host.features() and self.vector_bits < 512
        )
        self.few_registers = "sse2" in host.features() and register_bits < 512

    def lanes(self, count: int, type: Type) -> tuple[int, int]:
        width = self.vector_bits // (8 * DTYPES[type].itemsize)
        sources = math.gcd(count, width)
        return sources, width // sources

    def compile(self, trace: Callable[[], Program], key: Hashable) -> Compiled:
        """Tracing takes longer than loading, so the cache also tells which program a key gives."""

        def source() -> str:
            return llvm_source.emit(trace(), self.target)

        name = naming.lasting_name((key, llvm.get_host_cpu_name(), self.features, *self.target[1:]))
        if name and (known := cache.read("traced", name)):
            symbol, sums = known.decode().split()
            return Compiled(source, int(sums), _load(symbol, source, self.features))
        program = trace()
        text = llvm_source.emit(program, self.target)
        symbol = f"{program.name}_{_digest(text)}"
        if name and naming.source_is_unchanged():
            cache.write("traced", name, f"{symbol} {program.sums}".encode())
        return Compiled(source, program.sums, _load(symbol, lambda: text, self.features))

    def prepare(
        self, compiled: Compiled, domain: Domain, parameters: list[Parameter], totals: Array
    ) -> Callable[[], object]:
        sites, blocks = domain.sites, domain.blocks
        groups = 1 if domain.shared else -(-blocks * domain.sources // _GROUP_COLUMNS)
        group = -(-blocks // groups)
        most = (
            _MOST_SUMS // groups if compiled.sums else len(sites) if domain.shared else _MOST_CHUNKS
        )
        chunk = max(-(-_SMALLEST_CHUNK // domain.cost), -(-len(sites) // max(most, 1)))
        chunks = -(-len(sites) // chunk)
        tasks = chunks * -(-blocks // group)
        partial_sums = np.zeros((chunks, blocks, compiled.sums, domain.sources))
        header = (sites.start, sites.stop, chunk, chunks, blocks, group, address_of(partial_sums))
        words = words_of(header, parameters)
        run: partial[Any]
        work = len(sites) * blocks * domain.lanes * domain.cost
        if self.threads > 1 and tasks > 1 and work >= _THREADED_ITEMS:
            from pydslash.kernels.threads import threaded  # Numba is slow to import

            run = threaded(compiled.entry, address_of(words), tasks, self.threads)
        else:
            run = partial(_Entry(compiled.entry), address_of(words), 0, tasks)
        run.__dict__["words"] = words
        if not compiled.sums:
            return run

        def run_and_sum() -> None:
            run()
            np.add.reduce(partial_sums, axis=0, out=totals)

        return run_and_sum

    def empty(self, size: int, dtype: np.dtype[Any]) -> Array:
        length = size * dtype.itemsize
        try:
            raw = np.empty(length + CACHE_LINE, np.uint8)
        except MemoryError as error:
            raise MemoryBudgetError(f"out of memory: {error}") from None
        start = -address_of(raw) % CACHE_LINE
        return raw[start : start + length].view(dtype)

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def pinned(self, size: int, dtype: np.dtype[Any]) -> np.ndarray:
        return np.empty(size, dtype)

    def copy(self, target: Array, source: Array) -> None:
        np.copyto(target, source)

    def synchronize(self) -> None:
        """CPU kernels have ended when their launch returns."""

    def memory(self, sharers: int = 1) -> int:
        return host.memory() // sharers

    def describe(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{llvm.get_host_cpu_name()}, {self.vector_bits}-bit vectors, {threads}"
