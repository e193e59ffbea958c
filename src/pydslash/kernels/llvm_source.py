"""The CPU emitter: a program as an LLVM function over explicit vectors.

The function takes an array of 64-bit words (`HEADER`, then the program's parameters) and a range
of tasks. A task is a chunk of sites in a group of blocks, and has partial sums of its own.

Fields of 16-bit integers have twice as many lanes as a vector has floats. A kernel that computes
on them in floats therefore takes each item in two pieces, one after the other.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pydslash.kernels.buffer import CACHE_LINE, DTYPES, Access, Buffer
from pydslash.kernels.program import Program
from pydslash.kernels.trace import Operation, Type, Value

ENTRY = "KERNEL_ENTRY"
HEADER = ("start", "stop", "chunk", "chunks", "blocks", "group", "partial")

_SCALARS = {"f32": "float", "f64": "double", "bool": "i1"} | {
    f"i{n}": f"i{n}" for n in (16, 32, 64)
}
_INTEGER = {"div": "udiv", "shr": "lshr", "lt": "icmp slt", "eq": "icmp eq"}
_FLOAT = {"lt": "fcmp olt", "eq": "fcmp oeq"}
_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "sqrt": "sqrt"}
_ROUNDING_PRODUCTS = {  # of 16-bit integers, by the feature that has them and their lanes
    ("avx512bw", 32): "x86.avx512.pmul.hr.sw.512",
    ("avx2", 16): "x86.avx2.pmul.hr.sw",
    ("ssse3", 8): "x86.ssse3.pmul.hr.sw.128",
    ("neon", 8): "aarch64.neon.sqrdmulh.v8i16",
}
_FLUSH_DENORMALS = 0x8040

_LOOPS = """\
define void @{entry}(ptr %words, i64 %first, i64 %last) #0 {{
enter:
{prologue}
  br label %tasks
tasks:
  %task = phi i64 [%first, %enter], [%task.next, %task.end]
  %more = icmp slt i64 %task, %last
  br i1 %more, label %task.begin, label %leave
task.begin:
  %c = urem i64 %task, %chunks
  %g = udiv i64 %task, %chunks
  %offset = mul i64 %c, %chunk
  %site.first = add i64 %start, %offset
  %site.limit = add i64 %site.first, %chunk
  %site.stop = call i64 @llvm.smin.i64(i64 %site.limit, i64 %stop)
  %block.first = mul i64 %g, %group
  %block.limit = add i64 %block.first, %group
  %block.stop = call i64 @llvm.smin.i64(i64 %block.limit, i64 %blocks)
  %row = mul i64 %c, %blocks
  br label %block.begin
block.begin:
  %block = phi i64 [%block.first, %task.begin], [%block.next, %block.end]
  br label %body
body:
  %site = phi i64 [%site.first, %block.begin], [%site.next, %site.end]
  br label %piece.begin
piece.begin:
  %piece = phi i32 [{last_piece}, %body], [0, %piece.end]
{body}
  br label %piece.end
piece.end:
  %more.pieces = icmp ne i32 %piece, 0
  br i1 {more_pieces}, label %piece.begin, label %site.end
site.end:
  %site.next = add i64 %site, 1
  %more.sites = icmp slt i64 %site.next, %site.stop
  br i1 %more.sites, label %body, label %block.end
block.end:
{block_end}
  %block.next = add i64 %block, 1
  %more.blocks = icmp slt i64 %block.next, %block.stop
  br i1 %more.blocks, label %block.begin, label %task.end
task.end:
  %task.next = add i64 %task, 1
  br label %tasks
leave:
{epilogue}
  ret void
}}
{declarations}
attributes #0 = {{ nounwind alignstack=64 "min-legal-vector-width"="512" }}
!0 = !{{i32 1}}
"""


class Target(NamedTuple):
    """Fields are laid out for `vector_bits`, which exceeds `register_bits` only in emulation."""

    features: frozenset[str]
    vector_bits: int
    register_bits: int


def emit(program: Program, target: Target) -> str:
    return _Emitter(program, target).function()


def _in_two_pieces(program: Program, target: Target) -> bool:
    half = program.lanes // 2
    return 32 * half == target.vector_bits and not any(
        (op.name == "mul" and op.operands[0].type == "i16")
        or (op.name == "swap" and op.detail >= half)
        for op in program.operations
    )


def _literal(value: Value) -> str:
    if value.type[0] == "f":
        rounded = float(DTYPES[value.type].type(value.number))
        return "0x" + struct.pack(">d", rounded).hex()
    return str(np.array(int(value.number) % 2**64, "u8").astype(DTYPES[value.type]))


def _indices(lanes: Iterable[int]) -> str:
    entries = [f"i32 {lane}" for lane in lanes]
    return f"<{len(entries)} x i32> <{', '.join(entries)}>"


class _Emitter:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target, self.x86 = program, target, "sse2" in target.features
        self.split = _in_two_pieces(program, target)
        self.lanes = program.lanes // 2 if self.split else program.lanes
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.labels: list[str] = []
        self.declarations = {"declare i64 @llvm.smin.i64(i64, i64)"}
        self.pointers: dict[tuple[str, ...], list[str]] = {}

    def function(self) -> str:
        self.read_parameters()
        for operation in self.program.operations:
            expression = getattr(self, f"emit_{operation.name}", self.arithmetic)(operation)
            if expression:
                assert operation.result is not None
                self.lines.append(f"%{operation.result.name} = {expression}")
        body = len(self.lines)
        self.write_sums()
        block_end, self.lines = self.lines[body:], self.lines[:body]
        epilogue = []
        if any(op.name == "store" and op.detail.streaming for op in self.program.operations):
            epilogue.append("fence seq_cst")
        if self.x86 and any(x.type == "f32" for op in self.program.operations for x in op.operands):
            epilogue.append(self.flush_denormals())
        return _LOOPS.format(
            entry=ENTRY,
            block_end="  " + "\n  ".join(block_end),
            last_piece=int(self.split),
            more_pieces="%more.pieces" if self.split else "false",
            prologue="  " + "\n  ".join(self.prologue),
            body="  " + "\n  ".join(self.lines),
            epilogue="  " + "\n  ".join(epilogue),
            declarations="\n".join(sorted(self.declarations)),
        )

    def read_parameters(self) -> None:
        words = [(name, "ptr" if name == "partial" else "i64") for name in HEADER]
        for p in self.program.parameters:
            words.append((p.name, "ptr" if isinstance(p, Buffer) else _SCALARS[p.type]))
        for index, (name, type) in enumerate(words):
            self.prologue.append(f"%{name}.at = getelementptr i64, ptr %words, i64 {index}")
            self.prologue.append(f"%{name} = load {type}, ptr %{name}.at")
        first = Value("i32", name="first.lane")
        self.lines.append(f"%first.lane = mul i32 %piece, {self.lanes * self.split}")
        self.lines.append(f"%lane = or {_indices(range(self.lanes))}, {self.name(first, True)}")

    def flush_denormals(self) -> str:
        """A decaying field's tail would otherwise run through x86's slow denormal path."""
        self.declarations |= {f"declare void @llvm.x86.sse.{x}mxcsr(ptr)" for x in ("ld", "st")}
        self.prologue += [
            "%mode.old = alloca i32",
            "%mode.new = alloca i32",
            "call void @llvm.x86.sse.stmxcsr(ptr %mode.old)",
            "%mode = load i32, ptr %mode.old",
            f"%mode.flush = or i32 %mode, {_FLUSH_DENORMALS}",
            "store i32 %mode.flush, ptr %mode.new",
            "call void @llvm.x86.sse.ldmxcsr(ptr %mode.new)",
        ]
        return "call void @llvm.x86.sse.ldmxcsr(ptr %mode.old)"

    def let(self, expression: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def type(self, type: Type, varying: bool) -> str:
        return f"<{self.lanes} x {_SCALARS[type]}>" if varying else _SCALARS[type]

    def name(self, value: Value, varying: bool) -> str:
        """The operand's text, spread over the lanes if it has to be."""
        text = f"%{value.name}" if value.name else _literal(value)
        if value.varying or not varying:
            return text
        scalar, vector = _SCALARS[value.type], self.type(value.type, True)
        if not value.name:
            return f"splat ({scalar} {text})"
        first = self.let(f"insertelement {vector} poison, {scalar} {text}, i32 0")
        return self.shuffle(vector, first, [0] * self.lanes)

    def typed(self, value: Value, varying: bool) -> str:
        return f"{self.type(value.type, varying)} {self.name(value, varying)}"

    def shuffle(self, type: str, vector: str, lanes: Iterable[int]) -> str:
        return self.let(f"shufflevector {type} {vector}, {type} poison, {_indices(lanes)}")

    def arithmetic(self, op: Operation) -> str:
        assert op.result is not None
        varying, a = op.result.varying, op.operands[0]
        type = self.type(op.result.type, varying)
        if op.name in ("select", *_INTRINSICS):
            operands = ", ".join(self.typed(x, varying) for x in op.operands)
            if op.name == "select":
                return f"select {operands}"
            function = f"@llvm.{_INTRINSICS[op.name]}.{f'v{self.lanes}' * varying}{a.type}"
            self.declarations.add(
                f"declare {type} {function}({', '.join([type] * len(op.operands))})"
            )
            return f"call {type} {function}({operands})"
        if op.name == "mul" and a.type == "i16":
            return self.rounding_product(*op.operands, varying=varying)
        if op.name in ("convert", "bits"):
            cast = "bitcast" if op.name == "bits" else _conversion(a.type, op.result.type)
            return f"{cast} {self.typed(a, varying)} to {type}"
        if a.type[0] == "f":
            instruction = _FLOAT.get(op.name, "f" + op.name)
        else:
            instruction = _INTEGER.get(op.name, op.name)
        operands = ", ".join(self.name(x, varying) for x in op.operands)
        return f"{instruction} {self.type(a.type, varying)} {operands}"

    def rounding_product(self, *factors: Value, varying: bool) -> str:
        type, wide = self.type("i16", varying), self.type("i32", varying)
        operands = [self.typed(x, varying) for x in factors]
        for (feature, lanes), name in _ROUNDING_PRODUCTS.items():
            fits = varying and lanes == self.lanes and 16 * lanes <= self.target.register_bits
            if fits and feature in self.target.features:
                self.declarations.add(f"declare {type} @llvm.{name}({type}, {type})")
                return f"call {type} @llvm.{name}({', '.join(operands)})"
        a, b = (self.let(f"sext {operand} to {wide}") for operand in operands)
        half, places = (self.name(Value("i32", number=n), varying) for n in (2**14, 15))
        product = self.let(f"add {wide} {self.let(f'mul {wide} {a}, {b}')}, {half}")
        return f"trunc {wide} {self.let(f'ashr {wide} {product}, {places}')} to {type}"

    def emit_swap(self, op: Operation) -> str:
        (a,), lanes = op.operands, _indices(lane ^ op.detail for lane in range(self.lanes))
        return f"shufflevector {self.typed(a, True)}, {self.type(a.type, True)} poison, {lanes}"

    def emit_settle(self, op: Operation) -> str:
        """An empty assembly statement, past which LLVM moves neither arithmetic nor loads."""
        (a,) = op.operands
        type, bits = self.type(a.type, a.varying), self.lanes * DTYPES[a.type].itemsize * 8
        if not (a.varying and 128 <= bits <= self.target.register_bits):
            return f"bitcast {self.typed(a, a.varying)} to {type}"
        constraints = f"={'v' if self.x86 else 'w'},0,~{{memory}}"
        return f'call {type} asm sideeffect "", "{constraints}"({self.typed(a, True)})'

    def emit_variable(self, op: Operation) -> None:
        assert op.result is not None
        type = self.type(op.result.type, op.result.varying)
        self.prologue.append(f"%{op.result.name} = alloca {type}")
        self.emit_assign(op._replace(operands=(op.result, *op.operands)))

    def emit_assign(self, op: Operation) -> None:
        variable, value = op.operands
        self.lines.append(f"store {self.typed(value, variable.varying)}, ptr %{variable.name}")

    def emit_read(self, op: Operation) -> str:
        (variable,) = op.operands
        return f"load {self.type(variable.type, variable.varying)}, ptr %{variable.name}"

    def emit_if(self, op: Operation) -> None:
        label = f"if{len(self.lines)}"
        self.labels.append(label)
        self.lines.append(f"br i1 %{op.operands[0].name}, label %{label}, label %{label}.end")
        self.lines.append(f"{label}:")

    def emit_end(self, op: Operation) -> None:
        label = self.labels.pop()
        back = "".join(f"i1 {self.in_any_lane(again)}, label %{label}, " for again in op.operands)
        self.lines += [f"br {back}label %{label}.end", f"{label}.end:"]
        self.pointers.clear()

    def in_any_lane(self, condition: Value) -> str:
        if not condition.varying:
            return self.name(condition, False)
        mask = self.let(f"bitcast {self.typed(condition, True)} to i{self.lanes}")
        return self.let(f"icmp ne i{self.lanes} {mask}, 0")

    def record(self, buffer: Buffer, index: str) -> str:
        return self.let(f"getelementptr [{buffer.records.bytes} x i8], ptr %{buffer.name}, {index}")

    def component(self, buffer: Buffer, record: str, component: int) -> str:
        scalar, offset = _SCALARS[buffer.records.type], component * buffer.records.lanes
        return self.let(f"getelementptr {scalar}, ptr {record}, i64 {offset}")

    def own_record(self, buffer: Buffer, index: Value) -> tuple[str, list[int]]:
        """Where this piece's part of a record starts, and each lane's stored lane from there."""
        records, record = buffer.records, self.record(buffer, self.typed(index, False))
        if self.split and (offset := records.stored_lane(self.lanes)):
            skipped = f"[{offset} x {_SCALARS[records.type]}]"
            record = self.let(f"getelementptr {skipped}, ptr {record}, i32 %piece")
        return record, [records.stored_lane(lane) for lane in range(self.lanes)]

    def emit_load(self, op: Operation) -> str:
        buffer, component, _ = op.detail
        records, (record, lanes) = buffer.records, self.own_record(buffer, op.operands[0])
        pointer, scalar = self.component(buffer, record, component), _SCALARS[records.type]
        if records.lanes == 1:
            return f"load {scalar}, ptr {pointer}"
        stored = f"<{max(lanes) + 1} x {scalar}>"
        loaded = self.let(f"load {stored}, ptr {pointer}, align {DTYPES[records.type].itemsize}")
        return f"shufflevector {stored} {loaded}, {stored} poison, {_indices(lanes)}"

    def emit_store(self, op: Operation) -> None:
        buffer, _, streaming = op.detail
        record, owners = self.own_record(buffer, op.operands[0])
        lanes = [owners.index(stored) for stored in range(max(owners) + 1)]
        size = DTYPES[buffer.records.type].itemsize
        tail = f"align {size}"
        if streaming and (size * len(lanes) >= CACHE_LINE or not self.split):
            tail = f"align {size * len(lanes)}, !nontemporal !0"
        for component, value in enumerate(op.operands[1:]):
            vector = self.shuffle(self.type(value.type, True), self.name(value, True), lanes)
            pointer = self.component(buffer, record, component)
            stored = f"<{len(lanes)} x {_SCALARS[value.type]}>"
            self.lines.append(f"store {stored} {vector}, ptr {pointer}, {tail}")

    def lane_pointer(self, buffer: Buffer, record: Value, lane: Value, index: int) -> str:
        start = self.record(buffer, self.element(record, index))
        scalar, offset = _SCALARS[buffer.records.type], self.element(lane, index)
        return self.let(f"getelementptr {scalar}, ptr {start}, {offset}")

    def lane_pointers(self, buffer: Buffer, record: Value, lane: Value) -> list[str]:
        """Where each lane's record starts. Scalar loads from these beat hardware gathers."""
        key = (buffer.name, self.typed(record, record.varying), self.typed(lane, lane.varying))
        if key not in self.pointers:
            lanes = range(self.lanes)
            self.pointers[key] = [self.lane_pointer(buffer, record, lane, i) for i in lanes]
        return self.pointers[key]

    def element(self, value: Value, lane: int) -> str:
        if not value.varying:
            return self.typed(value, False)
        name = self.let(f"extractelement {self.typed(value, True)}, i32 {lane}")
        return f"{_SCALARS[value.type]} {name}"

    def emit_gather(self, op: Operation) -> str:
        access: Access = op.detail
        type = access.buffer.records.type
        scalar, vector, result = _SCALARS[type], self.type(type, True), "poison"
        record, lane_given = op.operands
        if not (record.varying or lane_given.varying):
            start = self.lane_pointer(access.buffer, record, lane_given, 0)
            return f"load {scalar}, ptr {self.component(access.buffer, start, access.component)}"
        for lane, start in enumerate(self.lane_pointers(access.buffer, *op.operands)):
            pointer = self.component(access.buffer, start, access.component)
            entry = self.let(f"load {scalar}, ptr {pointer}")
            result = self.let(f"insertelement {vector} {result}, {scalar} {entry}, i32 {lane}")
        return f"bitcast {vector} {result} to {vector}"

    def emit_scatter(self, op: Operation) -> None:
        buffer = op.detail.buffer
        for lane, start in enumerate(self.lane_pointers(buffer, op.operands[0], Value("i32"))):
            for component, value in enumerate(op.operands[1:]):
                entry = self.element(value, lane)
                self.lines.append(f"store {entry}, ptr {self.component(buffer, start, component)}")

    def emit_prefetch(self, op: Operation) -> None:
        buffer, offset, _ = op.detail
        self.prefetch(self.record(buffer, self.typed(op.operands[0], False)), offset)

    def emit_request(self, op: Operation) -> None:
        """A whole record, here and now: unlike a "prefetch", this stays inside its loop."""
        record = self.record(op.detail, self.typed(op.operands[0], False))
        for offset in range(0, op.detail.records.bytes, CACHE_LINE):
            self.prefetch(record, offset)

    def prefetch(self, record: str, offset: int) -> None:
        pointer = self.let(f"getelementptr i8, ptr {record}, i64 {offset}")
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 3, i32 1)")

    def sum_pointer(self, index: int, lane: str) -> str:
        array = f"[{self.program.lanes} x double]"
        return self.let(f"getelementptr {array}, ptr %sums, i64 {index}, i32 {lane}")

    def emit_sum(self, op: Operation) -> None:
        vector, fresh = self.type("f64", True), self.let("icmp eq i64 %site, %site.first")
        self.prologue.append(
            f"%sums = alloca [{len(op.operands) * self.program.lanes} x double], align 64"
        )
        for index, term in enumerate(op.operands):
            pointer = self.sum_pointer(index, "%first.lane")
            before = self.let(f"load {vector}, ptr {pointer}, align 8")
            before = self.let(f"select i1 {fresh}, {vector} zeroinitializer, {vector} {before}")
            after = self.let(f"fadd {vector} {before}, {self.name(term, True)}")
            self.lines.append(f"store {vector} {after}, ptr {pointer}, align 8")

    def write_sums(self) -> None:
        """At the end of a task's block, add up each source's sub-lattices, pair by pair."""
        sums, sources = self.program.sums, self.program.lanes // self.program.sublattices
        row = self.let("add i64 %row, %block")
        for index in range(sums):
            lanes = self.program.lanes
            total = self.let(
                f"load <{lanes} x double>, ptr {self.sum_pointer(index, '0')}, align 8"
            )
            while lanes > sources:
                a, b = (
                    self.shuffle(f"<{lanes} x double>", total, range(i, lanes, 2)) for i in (0, 1)
                )
                lanes //= 2
                total = self.let(f"fadd <{lanes} x double> {a}, {b}")
            array = f"[{sums} x [{sources} x double]]"
            pointer = self.let(f"getelementptr {array}, ptr %partial, i64 {row}, i64 {index}")
            self.lines.append(f"store <{lanes} x double> {total}, ptr {pointer}, align 8")


def _conversion(source: Type, target: Type) -> str:
    if source[0] != target[0]:
        return "sitofp" if target[0] == "f" else "fptosi"
    if source[0] == "f":
        return "fpext" if target > source else "fptrunc"
    return "sext" if target > source else "trunc"
