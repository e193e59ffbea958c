"""Launching a CUDA kernel in whichever of its equivalent shapes proves fastest.

The first launches that the program makes anyway are timed, one shape after another, without
waiting for the device. No kernel runs twice, and no result depends on the shape.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from pydslash.kernels.cuda_source import Form, by_block, can_bundle
from pydslash.kernels.device import TILE
from pydslash.kernels.program import Program

TRIALS = 2
_FULL_DEVICE = 2048  # warps; a shorter launch is bound by latency whatever its shape
_LONG_PROGRAM = 1200  # operations, from which on registers limit the threads in flight


class Shape(NamedTuple):
    """`threads` is the size of a thread block. `span` is as the emitter describes it."""

    form: Form = Form()
    threads: int = 128
    span: int = 0


def shapes(program: Program, tiles: int, blocks: int) -> list[Shape]:
    """The shapes that are worth trying, the safest first."""
    if tiles * blocks < _FULL_DEVICE or len(program.operations) < _LONG_PROGRAM:
        return [Shape()]
    forms = [Form(1, 512), Form(1, 384), Form(1, 256)]
    bundle = next((n for n in (2, 3) if blocks % n == 0), 1)
    if bundle > 1 and can_bundle(program) and len(by_block(program)) < len(program.operations):
        forms.append(Form(bundle, 256))
    return [
        Shape(form, threads, span)
        for form in forms
        for threads, span in ((128, 0), (form.threads, (form.threads // TILE).bit_length() - 1))
    ]


class Tuner:
    """For one kernel on one size of domain. `build(form)` starts to compile it."""

    def __init__(
        self,
        cuda: Any,
        build: Callable[[Form], "Future[Any]"],
        candidates: Sequence[Shape],
        tiles: int,
        blocks: int,
    ) -> None:
        self.cuda, self.tiles, self.blocks = cuda, tiles, blocks
        self.functions = {shape.form: build(shape.form) for shape in candidates}
        self.untried = list(candidates) * TRIALS if len(candidates) > 1 else []
        self.trials: list[tuple[Shape, Any, Any]] = []
        self.best = candidates[0]

    def launch(self, words: np.ndarray, structure: np.ndarray) -> None:
        """`structure` is the kernel's argument, and `words` a view of it."""
        if self.trials and not self.untried and self.trials[-1][2].done:
            self.best = min(self.trials, key=lambda x: self.cuda.get_elapsed_time(*x[1:]))[0]
            self.trials = []
        shape = self.untried[0] if self.untried else self.best
        function, words[0] = self.functions[shape.form].result(), shape.span
        runs = -(-self.tiles >> shape.span) * (self.blocks // shape.form.bundle)
        grid = -(-(runs * TILE << shape.span) // shape.threads)
        if not self.untried:
            function((grid,), (shape.threads,), (structure,))
            return
        start, end = self.cuda.Event(), self.cuda.Event()
        start.record()
        function((grid,), (shape.threads,), (structure,))
        end.record()
        self.trials.append((self.untried.pop(0), start, end))
