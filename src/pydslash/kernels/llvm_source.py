"""The CPU emitter: a program as an LLVM function over explicit vectors.

The function takes an array of 64-bit words (`HEADER`, then the program's parameters) and a range
of tasks. A task is a chunk of sites in a group of blocks, and has partial sums of its own.
"""

import struct
from collections.abc import Iterable

import numpy as np

from pydslash.kernels.buffer import CACHE_LINE, DTYPES, Access, Buffer
from pydslash.kernels.program import Program
from pydslash.kernels.trace import Operation, Type, Value

ENTRY = "KERNEL_ENTRY"
HEADER = ("start", "stop", "chunk", "chunks", "blocks", "group", "partial")

_SCALARS = {"f32": "float", "f64": "double", "i32": "i32", "i64": "i64", "bool": "i1"}
_INTEGER = {"div": "udiv", "shr": "lshr", "lt": "icmp slt", "eq": "icmp eq"}
_FLOAT = {"lt": "fcmp olt", "eq": "fcmp oeq"}
_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "sqrt": "sqrt"}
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
{body}
  br label %site.end
site.end:
  %site.next = add i64 %site, 1
  %more.sites = icmp slt i64 %site.next, %site.stop
  br i1 %more.sites, label %body, label %block.end
block.end:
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
attributes #0 = {{ nounwind "min-legal-vector-width"="512" }}
!0 = !{{i32 1}}
"""


def emit(program: Program, x86: bool, register_bits: int) -> str:
    return _Emitter(program, x86, register_bits).function()


def _literal(value: Value) -> str:
    if value.type[0] == "f":
        rounded = float(DTYPES[value.type].type(value.number))
        return "0x" + struct.pack(">d", rounded).hex()
    return str(np.array(int(value.number) % 2**64, "u8").astype(DTYPES[value.type]))


def _indices(lanes: Iterable[int]) -> str:
    entries = [f"i32 {lane}" for lane in lanes]
    return f"<{len(entries)} x i32> <{', '.join(entries)}>"


class _Emitter:
    def __init__(self, program: Program, x86: bool, register_bits: int) -> None:
        self.program, self.lanes = program, program.lanes
        self.x86, self.register_bits = x86, register_bits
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
        epilogue = []
        if any(op.name == "store" and op.detail.streaming for op in self.program.operations):
            epilogue.append("fence seq_cst")
        if self.x86 and any(x.type == "f32" for op in self.program.operations for x in op.operands):
            epilogue.append(self.flush_denormals())
        return _LOOPS.format(
            entry=ENTRY,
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
        self.prologue.append(f"%lane = or {_indices(range(self.lanes))}, zeroinitializer")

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
        if op.name in ("convert", "bits"):
            cast = "bitcast" if op.name == "bits" else _conversion(a.type, op.result.type)
            return f"{cast} {self.typed(a, varying)} to {type}"
        if a.type[0] == "f":
            instruction = _FLOAT.get(op.name, "f" + op.name)
        else:
            instruction = _INTEGER.get(op.name, op.name)
        operands = ", ".join(self.name(x, varying) for x in op.operands)
        return f"{instruction} {self.type(a.type, varying)} {operands}"

    def emit_swap(self, op: Operation) -> str:
        (a,), (mask, cleared) = op.operands, op.detail
        lanes = _indices(lane & ~cleared ^ mask for lane in range(self.lanes))
        return f"shufflevector {self.typed(a, True)}, {self.type(a.type, True)} poison, {lanes}"

    def emit_settle(self, op: Operation) -> str:
        """An empty assembly statement, past which LLVM moves neither arithmetic nor loads."""
        (a,) = op.operands
        type, bits = self.type(a.type, a.varying), self.lanes * DTYPES[a.type].itemsize * 8
        if not (a.varying and 128 <= bits <= self.register_bits):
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

    def emit_load(self, op: Operation) -> str:
        buffer, component, _ = op.detail
        records, record = buffer.records, self.record(buffer, self.typed(op.operands[0], False))
        pointer, scalar = self.component(buffer, record, component), _SCALARS[records.type]
        if records.lanes == 1:
            return f"load {scalar}, ptr {pointer}"
        stored = f"<{records.lanes} x {scalar}>"
        loaded = self.let(f"load {stored}, ptr {pointer}, align {DTYPES[records.type].itemsize}")
        lanes = _indices(map(records.stored_lane, range(self.lanes)))
        return f"shufflevector {stored} {loaded}, {stored} poison, {lanes}"

    def emit_store(self, op: Operation) -> None:
        buffer, _, streaming = op.detail
        records, record = buffer.records, self.record(buffer, self.typed(op.operands[0], False))
        owners = [records.stored_lane(lane) for lane in range(self.lanes)]
        lanes = [owners.index(stored) for stored in range(records.lanes)]
        size = DTYPES[records.type].itemsize
        tail = f"align {size * records.lanes}, !nontemporal !0" if streaming else f"align {size}"
        for component, value in enumerate(op.operands[1:]):
            vector = self.shuffle(self.type(value.type, True), self.name(value, True), lanes)
            pointer = self.component(buffer, record, component)
            stored = f"<{records.lanes} x {_SCALARS[value.type]}>"
            self.lines.append(f"store {stored} {vector}, ptr {pointer}, {tail}")

    def lane_pointers(self, buffer: Buffer, record: Value, lane: Value) -> list[str]:
        """Where each lane's record starts. Scalar loads from these beat hardware gathers."""
        key = (buffer.name, self.typed(record, record.varying), self.typed(lane, lane.varying))
        if key not in self.pointers:
            self.pointers[key] = []
            for index in range(self.lanes):
                start = self.record(buffer, self.element(record, index))
                scalar, offset = _SCALARS[buffer.records.type], self.element(lane, index)
                self.pointers[key].append(
                    self.let(f"getelementptr {scalar}, ptr {start}, {offset}")
                )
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

    def emit_sum(self, op: Operation) -> None:
        vector, row = self.type("f64", True), self.let("add i64 %row, %block")
        fresh = self.let("icmp eq i64 %site, %site.first")
        for index, term in enumerate(op.operands):
            array = f"[{len(op.operands)} x {vector}]"
            pointer = self.let(f"getelementptr {array}, ptr %partial, i64 {row}, i64 {index}")
            before = self.let(f"load {vector}, ptr {pointer}, align 8")
            before = self.let(f"select i1 {fresh}, {vector} zeroinitializer, {vector} {before}")
            after = self.let(f"fadd {vector} {before}, {self.name(term, True)}")
            self.lines.append(f"store {vector} {after}, ptr {pointer}, align 8")


def _conversion(source: Type, target: Type) -> str:
    if source[0] != target[0]:
        return "sitofp" if target[0] == "f" else "fptosi"
    if source[0] == "f":
        return "fpext" if target > source else "fptrunc"
    return "sext" if target > source else "trunc"
