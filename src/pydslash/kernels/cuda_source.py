"""The GPU emitter: a program as a CUDA C kernel, one thread for each lane of an item.

The kernel takes `HEADER`, then the program's parameters. A warp holds neighbouring sites of one
block, and the warps after it the same sites of the other blocks, so they share links in the first
cache. What a thread computes depends on its number alone, never on the shape of the launch.

Private buffers are stored in tiles of a warp's lanes, with components packed into groups of up
to 16 bytes: a warp's load of one group is one contiguous run.
"""

import math

import numpy as np

from pydslash.kernels.buffer import DTYPES, Buffer, Records
from pydslash.kernels.device import TILE
from pydslash.kernels.program import Program
from pydslash.kernels.trace import Operation, Value

HEADER = ("long long start", "long long stop", "int blocks", "double* partial")
LARGEST_BLOCK = 256
SITES_PER_SUM = 4  # a thread that forms sums takes this many sites, to write fewer partial sums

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

_KERNEL = """\
template <typename T, int N> struct alignas(N * sizeof(T)) Group {{ T at[N]; }};

extern "C" __global__ void __launch_bounds__({largest}) {name}({parameters}) {{
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned warp = (unsigned)(thread / {tile});
  const int lane = (int)(thread % {lanes}), within = (int)(thread % {tile}) / {lanes};
  const long long block = warp % (unsigned)blocks, tile = warp / (unsigned)blocks;
  const long long first = start + tile * {repeats} * {sites} + within;
  if (first - within >= stop) return;
  {before}
  #pragma unroll 1
  for (int repeat = 0; repeat < {repeats}; ++repeat) {{
    const long long site = first + repeat * {sites};
    if (site >= stop) break;
    {body}
  }}
  {after}
}}
"""

FOLD = """\
extern "C" __global__ void fold(
    const double* rows, long long count, long long width, double* folded, long long kept) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= kept * width) return;
  double total = 0;
  for (long long at = thread; at < count * width; at += kept * width) total += rows[at];
  folded[thread] = total;
}
"""


def emit(program: Program) -> str:
    return _Emitter(program).kernel()


def _name(value: Value) -> str:
    if value.name:
        return value.name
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


def _group_type(records: Records, group: range) -> str:
    return f"Group<{_SCALARS[records.type]}, {len(group)}>"


def _place(buffer: Buffer, record: str, lane: str, group: range) -> str:
    """The group of components, as an lvalue."""
    records = buffer.records
    if records.private:
        entry = f"((unsigned long long){record} * {records.lanes} + {lane})"
        tile = f"{entry} / {TILE} * {TILE * records.components}"
        offset = f"{tile} + {entry} % {TILE} * {len(group)} + {TILE * group.start}"
    else:
        offset = f"((long long){record} * {records.components} + {group.start}) * {records.lanes}"
        offset += f" + {lane}"
    return f"*({_group_type(records, group)}*)({buffer.name} + ({offset}))"


class _Emitter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.lines: list[str] = []
        self.loaded: list[dict[str, str]] = [{}]  # for each open scope, the groups in registers

    def kernel(self) -> str:
        program = self.program
        for operation in program.operations:
            expression = getattr(self, f"emit_{operation.name}", self.arithmetic)(operation)
            if expression:
                assert operation.result is not None
                result = operation.result
                self.lines.append(f"{_SCALARS[result.type]} {result.name} = {expression};")
        written = {
            op.detail.buffer.name for op in program.operations if op.name in ("store", "scatter")
        }
        parameters = [
            f"{'const ' * (p.name not in written)}{_SCALARS[p.records.type]}* {p.name}"
            if isinstance(p, Buffer)
            else f"{_SCALARS[p.type]} {p.name}"
            for p in program.parameters
        ]
        sites, sums = TILE // program.lanes, program.sums
        row = f"((tile * {sites} + within) * blocks + block) * {sums}"
        return _KERNEL.format(
            name=f"pydslash_{program.name}",
            largest=LARGEST_BLOCK,
            parameters=", ".join([*HEADER, *parameters]),
            tile=TILE,
            lanes=program.lanes,
            sites=sites,
            repeats=SITES_PER_SUM if sums else 1,
            before=" ".join(f"double sum{k} = 0;" for k in range(sums)),
            body="\n    ".join(self.lines),
            after="\n  ".join(
                f"partial[({row} + {k}) * {program.lanes} + lane] = sum{k};" for k in range(sums)
            ),
        )

    def arithmetic(self, op: Operation) -> str:
        assert op.result is not None
        type, names = op.operands[0].type, [_name(x) for x in op.operands]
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
        self.lines.append("{} = {};".format(*map(_name, op.operands)))

    def emit_if(self, op: Operation) -> None:
        loops = op.detail == "loop"  # an earlier turn may have stored over what was loaded
        self.lines.append(f"if ({_name(op.operands[0])}) {'for (;;) ' * loops}{{")
        self.loaded.append({} if loops else dict(self.loaded[-1]))

    def emit_end(self, op: Operation) -> None:
        self.lines += [*(f"if (!{_name(again)}) break;" for again in op.operands), "}"]
        self.loaded.pop()

    def emit_load(self, op: Operation) -> str:
        buffer, component, _ = op.detail
        record, *given = map(_name, op.operands)
        lane = given[0] if given else f"lane % {buffer.records.lanes}"
        group = next(group for group in _groups(buffer.records) if component in group)
        place, loaded = _place(buffer, record, lane, group), self.loaded[-1]
        if place not in loaded:
            loaded[place] = f"g{len(self.lines)}"
            self.lines.append(f"const auto {loaded[place]} = {place};")
        return f"{loaded[place]}.at[{component - group.start}]"

    emit_gather = emit_load

    def emit_store(self, op: Operation) -> None:
        buffer = op.detail.buffer
        record, *values = map(_name, op.operands)
        for group in _groups(buffer.records):
            place = _place(buffer, record, f"lane % {buffer.records.lanes}", group)
            entries = ", ".join(values[group.start : group.stop])
            self.lines.append(f"{place} = {_group_type(buffer.records, group)}{{{{{entries}}}}};")
        for loaded in self.loaded:
            loaded.clear()

    emit_scatter = emit_store

    def emit_prefetch(self, op: Operation) -> None:
        """A GPU hides latency with its other warps."""

    emit_request = emit_prefetch

    def emit_sum(self, op: Operation) -> None:
        self.lines += [f"sum{k} += {_name(term)};" for k, term in enumerate(op.operands)]
