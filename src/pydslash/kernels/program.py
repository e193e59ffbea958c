"""From a kernel function and its arguments to a recorded program.

Arguments are nested tuples. Buffers, floats and `argument(n)` are handed over at run time; an
object with a `traced` attribute stands for that attribute; all else is compiled in.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from pydslash.kernels.buffer import Buffer
from pydslash.kernels.trace import RECORDING, Item, Operation, Value

Kernel = Callable[..., None]
Parameter = Buffer | Value


class Program(NamedTuple):
    name: str
    lanes: int
    sublattices: int
    parameters: list[Parameter]
    operations: list[Operation]

    @property
    def sums(self) -> int:
        """How many sums over sites the kernel forms."""
        return next((len(op.operands) for op in self.operations if op.name == "sum"), 0)


def _replace_parameters(tree: Any, replace: Callable[[Parameter], Any]) -> Any:
    tree = getattr(tree, "traced", tree)
    if isinstance(tree, Buffer | Value):
        return replace(tree)
    if isinstance(tree, float):
        return replace(Value("f64", number=tree))
    if isinstance(tree, tuple):
        branches = [_replace_parameters(branch, replace) for branch in tree]
        return tuple.__new__(type(tree), branches)
    return tree


def split_arguments(arguments: tuple[Any, ...]) -> tuple[Hashable, list[Parameter]]:
    """What decides the kernel's text, and what is handed to it at run time."""
    parameters: list[Parameter] = []

    def describe(parameter: Parameter) -> Hashable:
        parameters.append(parameter)
        return parameter.records if isinstance(parameter, Buffer) else parameter.type

    return _replace_parameters(arguments, describe), parameters


def symbolic(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same arguments for `record`, holding no memory."""
    bare: tuple[Any, ...] = _replace_parameters(
        arguments, lambda given: Buffer(None, given.records) if isinstance(given, Buffer) else given
    )
    return bare


def record(
    kernel: Kernel, lanes: int, sublattices: int, arguments: tuple[Any, ...], prefetching: bool
) -> Program:
    """Run `kernel` on symbols."""
    parameters: list[Parameter] = []

    def symbol(given: Parameter) -> Parameter:
        name = f"p{len(parameters)}"
        if isinstance(given, Buffer):
            parameters.append(Buffer(None, given.records, name))
        else:
            parameters.append(Value(given.type, name=name))
        return parameters[-1]

    item = Item(Value("i64", name="block"), Value("i64", name="site"), Value("i32", True, "lane"))
    operations: list[Operation] = []
    token = RECORDING.set(operations)
    try:
        kernel(item, *_replace_parameters(arguments, symbol))
    finally:
        RECORDING.reset(token)
    if not prefetching:
        operations = [op for op in operations if op.name != "prefetch"]
    return Program(
        kernel.__name__.strip("_"), lanes, sublattices, parameters, _spread_prefetches(operations)
    )


def _needed(operations: list[Operation]) -> list[Operation]:
    """Drop the operations whose results nothing uses."""
    used: set[str] = set()
    kept = []
    for operation in reversed(operations):
        if operation.result is None or operation.result.name in used:
            used.update(operand.name for operand in operation.operands)
            kept.append(operation)
    return kept[::-1]


def _spread_prefetches(operations: list[Operation]) -> list[Operation]:
    """Space the prefetches evenly through the work: a burst of them stalls the core."""
    requests = list({op.detail: op for op in operations if op.name == "prefetch"}.values())
    requests.sort(key=lambda op: op.detail[-1][0])  # by the share of its record that each completes
    work = _needed([op for op in operations if op.name != "prefetch"])
    waiting = {op.result.name: op for op in operations if op.result is not None}
    ordered: list[Operation] = []

    def place(operation: Operation) -> None:
        for operand in operation.operands:
            if operand.name in waiting:
                place(waiting.pop(operand.name))
        ordered.append(operation)

    depth = placed = 0
    for done, operation in enumerate(work):
        while not depth and placed * len(work) <= done * len(requests) and placed < len(requests):
            place(requests[placed])
            placed += 1
        if operation.result is None:
            place(operation)
        elif operation.result.name in waiting:
            place(waiting.pop(operation.result.name))
        depth += {"if": 1, "end": -1}.get(operation.name, 0)
    return ordered
