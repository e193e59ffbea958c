"""The command's entry point, and the one place where errors become messages."""

import contextlib
import io
import sys
from typing import Annotated

import typer

import pydslash
from pydslash.cli import (
    analyze,
    cancel,
    convert,
    demo,
    doctor,
    generate,
    info,
    manager,
    propagator,
    roofline,
    run,
    status,
    submit,
    worker,
)
from pydslash.parallel.launcher import fail, launched

app = typer.Typer(
    help="Lattice QCD quark propagators on CPUs and GPUs. Every command also runs under mpirun.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": str.lower,
    },
)
for command in (
    demo.demo,
    info.info,
    propagator.propagator,
    generate.generate,
    convert.convert,
    run.run,
    analyze.analyze,
    manager.manager,
    worker.worker,
    submit.submit,
    status.status,
    cancel.cancel,
    roofline.roofline,
    doctor.doctor,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pydslash {pydslash.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    # A script with Windows line ends leaves a carriage return after each line's last word.
    words = [word.removesuffix("\r") for word in sys.argv[1:] if word != "\r"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold any bytes
    try:
        with contextlib.ExitStack() as stack:
            if launched()[1]:  # rank 0 speaks for the job
                stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
                stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
            typer.main.get_command(app)(words, prog_name="dslash")
    except pydslash.DslashError as error:
        fail(f"dslash: {error}")
    except MemoryError as error:
        fail(f"dslash: out of memory: {error}")
