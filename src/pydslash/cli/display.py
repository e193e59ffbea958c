"""Tables on standard output, and progress on standard error."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False, default=lambda array: array.tolist()))


def print_note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(name, justify="right") for name in headings), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=160, markup=False).print(table)


def print_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:{width}}  {value}")


def print_pion(pion: Sequence[float]) -> None:
    """With the effective mass, which is exact for a cosh about the middle of the lattice."""

    def mass(t: int) -> str:
        ratio = (pion[t - 1] + pion[(t + 1) % len(pion)]) / (2 * pion[t]) if t and pion[t] else 0
        return f"{math.acosh(ratio):.4f}" if ratio >= 1 else ""

    print_table(
        ("t", "pion", "effective mass"), ((t, f"{c:.10e}", mass(t)) for t, c in enumerate(pion))
    )


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function of the share that is done. The bar is drawn on terminals only."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=share)
