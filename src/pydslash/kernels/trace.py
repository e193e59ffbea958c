"""The tracer: symbolic numbers that record the arithmetic done on them.

A kernel is a Python function of an `Item`. It runs once, on symbols, and leaves a list of
operations for an emitter. A value is either the same in all lanes of an item or `varying`.
Nothing is reassociated or contracted later, so the order written here fixes the bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

Type = Literal["f32", "f64", "i16", "i32", "i64", "bool"]


class Operation(NamedTuple):
    name: str
    result: Value | None
    operands: tuple[Value, ...]
    detail: Any


RECORDING: ContextVar[list[Operation]] = ContextVar("recording")


def perform(name: str, *operands: Value, detail: Any = None) -> None:
    """Record an operation that has no result."""
    RECORDING.get().append(Operation(name, None, operands, detail))


def compute(
    name: str, type: Type, *operands: Value, detail: Any = None, varying: bool = False
) -> Value:
    """Record an operation and return its result."""
    operations = RECORDING.get()
    result = Value(type, varying or any(x.varying for x in operands), f"v{len(operations)}")
    operations.append(Operation(name, result, operands, detail))
    return result


def _alike(*operands: Operand) -> list[Value]:
    """Give Python numbers the type of the values beside them, and widen integers."""
    types = {x.type for x in operands if isinstance(x, Value)}
    if len(types) > 1 and types != {"i32", "i64"}:
        raise TypeError(f"a kernel mixes {types} without a conversion")
    type = max(types)
    one = 2**15 if type == "i16" else 1
    return [x.to(type) if isinstance(x, Value) else constant(x * one, type) for x in operands]


def _binary(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = _alike(other, self) if reflected else _alike(self, other)
        if name == "mul" and (a.opposite, b.opposite) != (None, None):
            return -(a * -b if a.opposite is None else -a * b)
        if name in ("add", "sub") and b.opposite is not None:
            return a - b.opposite if name == "add" else a + b.opposite
        return compute(name, "bool" if name in ("lt", "eq") else a.type, a, b)

    return method


class Value:
    """A real number, integer or truth value in a kernel. Integers wrap; `>>` fills with zeros.

    An "i16" counts units of 2^-15 in a product, which is rounded, and so does a constant beside it.
    No instruction negates such a factor, so its sign is carried on to the next addition.
    """

    __slots__ = ("name", "number", "opposite", "type", "varying")

    def __init__(self, type: Type, varying: bool = False, name: str = "", number: float = 0):
        self.type, self.varying, self.name, self.number = type, varying, name, number
        self.opposite: Value | None = None

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__ = _binary("div")  # of integers that are not negative
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__, equals = _binary("lt"), _binary("lt", True), _binary("eq")

    def __bool__(self) -> bool:
        raise TypeError("a kernel branches with `when` or `select`, not with `if`")

    def __neg__(self) -> Value:
        if self.opposite is not None:
            return self.opposite
        result = compute("neg", self.type, self) if self.type[0] == "f" else 0 - self
        result.opposite = self if self.type == "i16" else None
        return result

    def __abs__(self) -> Value:
        return compute("abs", self.type, self)

    def sqrt(self) -> Value:
        return compute("sqrt", self.type, self)

    def to(self, type: Type) -> Value:
        """Convert to another type; floats are truncated to integers."""
        return self if type == self.type else compute("convert", type, self)

    def bits(self, type: Type) -> Value:
        """Read the same bits as another type of the same size."""
        return compute("bits", type, self)

    def settled(self) -> Value:
        """The same value, computed by now: compilers short of registers reorder unwisely."""
        return compute("settle", self.type, self)

    def swap_lanes(self, mask: int) -> Value:
        """Give each lane the value of the one whose number differs in the bits of `mask`."""
        return compute("swap", self.type, self, detail=mask) if self.varying and mask else self


Operand = Value | float


def constant(number: float, type: Type) -> Value:
    """A number that is compiled into the kernel."""
    return Value(type, number=number)


def argument(number: int) -> Value:
    """An integer that is handed to a kernel when it runs, and not compiled into it."""
    return Value("i64", number=number)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a b + c, rounded once."""
    a, b, c = _alike(a, b, c)
    return c + a * b if a.type == "i16" else compute("fma", a.type, a, b, c)


def select(condition: Value, yes: Operand, no: Operand) -> Value:
    a, b = _alike(yes, no)
    return compute("select", a.type, condition, a, b)


def maximum(a: Value, b: Operand) -> Value:
    """The larger value, or `b` if either is NaN."""
    return select(a > b, a, b)


def when(
    condition: Value, change: Callable[[], Sequence[Value]], otherwise: Sequence[Value]
) -> list[Value]:
    """The values of `change()`, computed only if `condition`, which all lanes share, holds."""
    variables = [compute("variable", x.type, x, varying=True) for x in otherwise]
    perform("if", condition)
    for variable, value in zip(variables, change(), strict=True):
        perform("assign", variable, value)
    perform("end")
    return [compute("read", variable.type, variable) for variable in variables]


def _loop(
    enter: Value,
    turn: Callable[[Value, list[Value]], tuple[Sequence[Value], Value]],
    start: Sequence[Value],
) -> list[Value]:
    """An "if" whose "end" leads back to its top, as long as any lane asks for another turn."""
    counter = compute("variable", "i64", constant(0, "i64"))
    variables = [counter, *(compute("variable", x.type, x, varying=True) for x in start)]
    perform("if", enter, detail="loop")
    index, *state = (compute("read", variable.type, variable) for variable in variables)
    values, again = turn(index, state)
    for variable, value in zip(variables, [index + 1, *values], strict=True):
        perform("assign", variable, value)
    perform("end", again)
    return [compute("read", variable.type, variable) for variable in variables[1:]]


def loop(
    count: Value | int,
    step: Callable[[Value, list[Value]], Sequence[Value]],
    start: Sequence[Value],
) -> list[Value]:
    """The state after `state = step(index, state)` for each index below `count`."""
    return _loop(
        constant(0, "i64") < count,
        lambda index, state: (step(index, state), index + 1 < count),
        start,
    )


def repeat(
    step: Callable[[Value, list[Value]], tuple[Sequence[Value], Value]], start: Sequence[Value]
) -> list[Value]:
    """Each lane does `state, again = step(index, state)` until its own `again` is false.

    A lane that has finished keeps its state, so no result depends on the lanes beside it.
    """

    def turn(index: Value, state: list[Value]) -> tuple[list[Value], Value]:
        active, *old = state
        new, again = step(index, old)
        kept = [select(active, a, b) for a, b in zip(new, old, strict=True)]
        active = active & again
        return [active, *kept], active

    always = constant(0, "i32") < 1
    return _loop(always, turn, [always, *start])[1:]


class Item(NamedTuple):
    """What one run of a kernel's body works on: all lanes of one site in one block."""

    block: Value
    site: Value
    lane: Value

    def add_to_sums(self, terms: Sequence[Value]) -> None:
        """Add to the launch's double-precision sums over sites. A kernel does this once."""
        perform("sum", *(term.to("f64") for term in terms))
