"""The GPU emitter: a program as a CUDA C kernel, one thread for each lane of an item.

The kernel takes one structure of 64-bit words: `HEADER`, then the program's parameters. A warp
holds a tile of neighbouring sites in one block of columns. 2^span warps hold successive tiles, and
the warps after them the same tiles of the next block, so that they share links in the caches.
No result depends on the `Form`, the span or the size of the thread blocks.

Private buffers are stored in tiles of a warp's lanes, with components packed into groups of up
to 16 bytes: a warp's load of one group is one contiguous run.
"""

import math
from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import DTYPES, Buffer, Records
from pydslash.kernels.device import TILE
from pydslash.kernels.program import Program
from pydslash.kernels.trace import Operation, Value

HEADER = (
    *(f"long long {name}" for name in ("span", "start", "stop", "tiles", "blocks", "repeats")),
    *("double* rows", "unsigned* tickets", "double* totals"),
)
MOST_ENTRIES = 2**32  # lanes of records in a private buffer, which are counted in 32 bits
FAN_IN = 32  # of the tree in which sums are added up

_SCALARS = {"f32": "float", "f64": "double", "i32": "int", "i64": "long long", "bool": "bool"}
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_SYMBOLS |= {"shl": "<<", "shr": ">>", "lt": "<", "eq": "=="}
_FUNCTIONS = {"fma": "fma", "abs": "fabs", "sqrt": "sqrt"}
_BIT_CASTS = {
    "f32": "__int_as_float",
    "i32": "__float_as_int",
    "f64": "__longlong_as_double",
    "i64": "__double_as_longlong",
}

MEMORY = """\
template <typename T, int N> struct alignas(N * sizeof(T)) Group { T at[N]; };

template <int N, typename T> __device__ Group<T, N> load(const T* base, long long offset) {
  return *(const Group<T, N>*)(base + offset);
}
// The compiler would split these, to fetch their words or the halves of their words apart.
#define WHOLE_LOADS(T, kind, type) \\
template <> __device__ Group<T, 4> load(const T* base, long long offset) { \\
  Group<T, 4> g; \\
  asm volatile("ld.global.v4." type " {%0, %1, %2, %3}, [%4];" \\
      : kind(g.at[0]), kind(g.at[1]), kind(g.at[2]), kind(g.at[3]) \\
      : "l"(base + offset) : "memory"); \\
  return g; \\
} \\
template <> __device__ Group<T, 2> load(const T* base, long long offset) { \\
  Group<T, 2> g; \\
  asm volatile("ld.global.v2." type " {%0, %1}, [%2];" \\
      : kind(g.at[0]), kind(g.at[1]) : "l"(base + offset) : "memory"); \\
  return g; \\
}
WHOLE_LOADS(int, "=r", "b32")
WHOLE_LOADS(float, "=f", "f32")

template <int N, typename T> __device__ void store(T* base, long long offset, Group<T, N> g) {
  *(Group<T, N>*)(base + offset) = g;
}
"""

# Each tile leaves a row of sums and takes a ticket. Whichever of a group of tiles comes last adds
# up the group's rows, always in the same order, and goes on to the next level of the tree.
_ADD_UP = """
__device__ void add_up(const Arguments& a, double (&sums)[{sums}], int tile, int block, int lane) {{
  const int sublattices = {sublattices}, sources = {lanes} / sublattices;
  for (int step = {tile} / 2; step; step /= 2)
    if (step >= {lanes} || step < sublattices)
      for (double& sum : sums) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % {tile} >= {lanes} || lane % sublattices) return;
  const long long columns = a.blocks * sources, width = columns * {sums};
  const int source = lane / sublattices, first = block * {sums} * sources + source;
  double* rows = a.rows + first;
  unsigned* tickets = a.tickets + block * sources + source;
  for (int count = a.tiles; count > 1; ) {{
    for (int k = 0; k < {sums}; ++k) __stcg(rows + tile * width + k * sources, sums[k]);
    tile /= {fan_in};
    const int members = min({fan_in}, count - tile * {fan_in});
    __threadfence();
    if (atomicInc(tickets + tile * columns, members - 1) != members - 1) return;
    __threadfence();
    for (double& sum : sums) sum = 0;
    #pragma unroll 8
    for (int row = tile * {fan_in}; row < tile * {fan_in} + members; ++row)
      for (int k = 0; k < {sums}; ++k) sums[k] += __ldcg(rows + row * width + k * sources);
    rows += count * width;
    count = (count + {fan_in} - 1) / {fan_in};
    tickets += count * columns;
  }}
  for (int k = 0; k < {sums}; ++k) store<1>(a.totals, first + k * sources, {{sums[k]}});
}}
"""

_KERNEL = """
extern "C" __global__ void __launch_bounds__({threads}) {name}(const Arguments a) {{
  const unsigned warp = blockIdx.x * (blockDim.x / {tile}) + threadIdx.x / {tile};
  const unsigned span = a.span, run = warp >> span, bundles = (unsigned)a.blocks / {bundle};
  const unsigned tile = (run / bundles << span) + (warp - (run << span));
  if (tile >= a.tiles) return;
  const int lane = threadIdx.x % {lanes}, repeats = {repeats};
  {before}
  #pragma unroll 1
  for (int repeat = 0; repeat < repeats; ++repeat) {{
    const long long site =
        a.start + ((long long)tile * repeats + repeat) * {sites} + threadIdx.x % {tile} / {lanes};
    if (site >= a.stop) break;
    {body}
  }}
  {after}
}}
"""


class Form(NamedTuple):
    """A thread works on a `bundle` of blocks, and does once what they have in common.

    Registers are rationed so that `threads` threads fit on a multiprocessor.
    """

    bundle: int = 1
    threads: int = 256


def emit(program: Program, form: Form) -> str:
    return _Emitter(program, form).kernel()


def by_block(program: Program) -> set[str]:
    """The names of the values that may differ between the blocks of one site."""
    names = {"block"}
    for op in program.operations:
        assigned = op.name == "variable" and op.result is not None and op.result.varying
        if op.result is not None and (assigned or any(x.name in names for x in op.operands)):
            names.add(op.result.name)
    return names


def can_bundle(program: Program) -> bool:
    """Whether all blocks take the same branches."""
    names = by_block(program)
    branches = (op for op in program.operations if op.name in ("if", "end"))
    return not any(x.name in names for op in branches for x in op.operands)


def tiled(values: np.ndarray, records: Records) -> np.ndarray:
    """Host values `[record][component][lane]` in the order of a private buffer."""
    entries = values.reshape(-1, records.components, records.lanes).swapaxes(1, 2)
    rows = entries.reshape(-1, records.components)
    tiles = np.pad(rows, ((0, -len(rows) % TILE), (0, 0))).reshape(-1, TILE, records.components)
    groups = [tiles[..., g.start : g.stop].reshape(len(tiles), -1) for g in _groups(records)]
    return np.concatenate(groups, axis=1).ravel()


def _literal(value: Value) -> str:
    if value.type[0] == "f":
        number = float(DTYPES[value.type].type(value.number))
        return f"({number.hex()}{'f' * (value.type == 'f32')})"
    wrapped = np.array(int(value.number) % 2**64, "u8").astype(DTYPES[value.type])
    return f"(({_SCALARS[value.type]}){wrapped}LL)"


def _groups(records: Records) -> list[range]:
    """The components that are loaded and stored together."""
    widest = 16 // DTYPES[records.type].itemsize
    if not records.private:
        widest = math.gcd(widest, records.components) if records.lanes == 1 else 1
    groups, start = [], 0
    while start < records.components:
        while start + widest > records.components:
            widest //= 2
        groups.append(range(start, start + widest))
        start += widest
    return groups


def _place(buffer: Buffer, record: str, lane: str, group: range) -> str:
    """The base and the offset of a group of components."""
    records = buffer.records
    if records.private:
        entry = f"((unsigned){record} * {records.lanes} + (unsigned){lane})"
        tiles = f"({entry} & -{TILE}u) * {records.components - len(group)}ull"
        offset = f"{tiles} + {entry} * {len(group)}ull + {TILE * group.start}"
    else:
        offset = f"((long long){record} * {records.components} + {group.start}) * {records.lanes}"
        offset += f" + {lane}"
    return f"{buffer.name}, {offset}"


class _Emitter:
    def __init__(self, program: Program, form: Form) -> None:
        self.program, self.form, self.by_block = program, form, by_block(program)
        self.lines: list[str] = []
        self.loaded: list[dict[str, str]] = [{}]  # for each open scope, the groups in registers
        self.member = 0  # of the bundle

    def name(self, value: Value) -> str:
        if value.name in self.by_block:
            return f"{value.name}_{self.member}"
        return value.name or _literal(value)

    def operation(self, op: Operation) -> None:
        values = [x for x in (*op.operands, op.result) if x is not None]
        apart = op.name == "sum" or any(x.name in self.by_block for x in values)
        for member in range(self.form.bundle if apart else 1):
            self.member = member
            if expression := getattr(self, f"emit_{op.name}", self.arithmetic)(op):
                assert op.result is not None
                declared = f"{_SCALARS[op.result.type]} {self.name(op.result)}"
                self.lines.append(f"{declared} = {expression};")

    def kernel(self) -> str:
        program, form, members = self.program, self.form, range(self.form.bundle)
        for op in program.operations:
            self.operation(op)
        written = {
            op.detail.buffer.name for op in program.operations if op.name in ("store", "scatter")
        }
        parameters = [
            f"{'const ' * (p.name not in written)}{_SCALARS[p.records.type]}* {p.name}"
            if isinstance(p, Buffer)
            else f"{_SCALARS[p.type]} {p.name}"
            for p in program.parameters
        ]
        before = [f"const auto {p.name} = a.{p.name};" for p in program.parameters]
        before += [
            f"const long long block_{m} = run % bundles * {len(members)} + {m};" for m in members
        ]
        summing = members if program.sums else ()
        before += [f"double sums_{m}[{program.sums}] = {{}};" for m in summing]
        structure = "".join(f"  {word};\n" for word in (*HEADER, *parameters))
        text = (_ADD_UP * bool(summing) + _KERNEL).format(
            name=f"pydslash_{program.name}",
            tile=TILE,
            fan_in=FAN_IN,
            lanes=program.lanes,
            sublattices=program.sublattices,
            sites=TILE // program.lanes,
            sums=program.sums,
            repeats="a.repeats" if summing else 1,
            before="\n  ".join(before),
            body="\n    ".join(self.lines),
            after="\n  ".join(f"add_up(a, sums_{m}, tile, block_{m}, lane);" for m in summing),
            **form._asdict(),
        )
        return f"{MEMORY}\nstruct Arguments {{\n{structure}}};\n{text}"

    def arithmetic(self, op: Operation) -> str:
        assert op.result is not None
        type, names = op.operands[0].type, [self.name(x) for x in op.operands]
        if op.name in _FUNCTIONS:
            return f"{_FUNCTIONS[op.name]}{'f' * (type == 'f32')}({', '.join(names)})"
        if op.name == "select":
            return "{} ? {} : {}".format(*names)
        if op.name == "bits":
            return f"{_BIT_CASTS[op.result.type]}({names[0]})"
        if op.name == "neg":
            return f"-{names[0]}"
        if op.name in ("convert", "settle", "variable", "read"):
            return f"({_SCALARS[op.result.type]}){names[0]}"
        if op.result.type[0] == "i":  # signed overflow is undefined in C
            names = [f"(unsigned {_SCALARS[type]}){name}" for name in names]
        return f"({_SCALARS[op.result.type]})({names[0]} {_SYMBOLS[op.name]} {names[1]})"

    def emit_assign(self, op: Operation) -> None:
        self.lines.append("{} = {};".format(*map(self.name, op.operands)))

    def emit_if(self, op: Operation) -> None:
        loops = op.detail == "loop"  # an earlier turn may have stored over what was loaded
        self.lines.append(f"if ({self.name(op.operands[0])}) {'for (;;) ' * loops}{{")
        self.loaded.append({} if loops else dict(self.loaded[-1]))

    def emit_end(self, op: Operation) -> None:
        self.lines += [*(f"if (!{self.name(again)}) break;" for again in op.operands), "}"]
        self.loaded.pop()

    def emit_load(self, op: Operation) -> str:
        buffer, component, _ = op.detail
        record, *given = map(self.name, op.operands)
        lane = given[0] if given else f"lane % {buffer.records.lanes}"
        group = next(group for group in _groups(buffer.records) if component in group)
        place, loaded = _place(buffer, record, lane, group), self.loaded[-1]
        if place not in loaded:
            loaded[place] = f"g{len(self.lines)}"
            self.lines.append(f"const auto {loaded[place]} = load<{len(group)}>({place});")
        return f"{loaded[place]}.at[{component - group.start}]"

    emit_gather = emit_load

    def emit_store(self, op: Operation) -> None:
        buffer = op.detail.buffer
        record, *values = map(self.name, op.operands)
        for group in _groups(buffer.records):
            place = _place(buffer, record, f"lane % {buffer.records.lanes}", group)
            entries = ", ".join(values[group.start : group.stop])
            self.lines.append(f"store<{len(group)}>({place}, {{{entries}}});")
        for loaded in self.loaded:
            loaded.clear()

    emit_scatter = emit_store

    def emit_prefetch(self, op: Operation) -> None:
        """A GPU hides latency with its other warps."""

    emit_request = emit_prefetch

    def emit_sum(self, op: Operation) -> None:
        for k, term in enumerate(op.operands):
            self.lines.append(f"sums_{self.member}[{k}] += {self.name(term)};")
