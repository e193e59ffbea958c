from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_json, print_note, print_table

if TYPE_CHECKING:
    from pydslash.runs.spectrum import Spectrum, State


def analyze(
    results: Annotated[
        Path,
        options.path_argument("RESULTS", "The folder that `dslash run` made, or its run file."),
    ],
    bin_size: Annotated[
        int, Option("--bin", min=1, metavar="N", help="Configurations in a jackknife bin.")
    ] = 1,
    skip: Annotated[
        int, Option(min=0, metavar="N", help="Leave out the first N configurations.")
    ] = 0,
    fit: Annotated[
        list[str] | None,
        Option(
            metavar="[CHANNEL=]FIRST,LAST",
            help="The times of a plateau; may be repeated. [default: chosen from the data]",
        ),
    ] = None,
    channel: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this channel; may be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, options.path_option("FILE", "Plot the effective masses: .png, .pdf or .svg.")
    ] = None,
    csv: Annotated[Path | None, options.path_option("FILE", "Write the fits as CSV.")] = None,
    slices_csv: Annotated[
        Path | None, options.path_option("FILE", "Write correlators and effective masses as CSV.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fit the masses in a run's results, with jackknife errors."""
    from pydslash.measure.plots import plot_format
    from pydslash.measure.statistics import FitError
    from pydslash.parallel.launcher import launched
    from pydslash.runs.spectrum import Spectrum

    if launched()[1]:  # under mpirun, there is work for one rank only
        return
    writers = (Spectrum.plot, plot), (Spectrum.write_fits, csv), (Spectrum.write_slices, slices_csv)
    outputs = [(write, path) for write, path in writers if path]
    options.check_outputs((plot, csv, slices_csv), overwrite)
    if plot:
        plot_format(plot)
    windows = dict(map(_window, fit or ()))
    spectrum = Spectrum(ds.load_results(results, skip), bin_size, windows, channel or ())
    if outputs and not spectrum.states:
        raise ds.InputError("plots and CSV hold hadrons, and these are loops alone: use --json")
    show(spectrum, as_json)
    for write, path in outputs:
        write(spectrum, path, overwrite)
    if not spectrum.loops and not any(state.plateau for state in spectrum.states):
        raise FitError(f"no mass could be fitted ({spectrum.states[0].note})")


def _window(text: str) -> tuple[str, tuple[int, ...]]:
    channel, _, times = text.rpartition("=")
    for separator in ("..", "-", ":"):
        times = times.replace(separator, ",")
    return channel, options.listed("--fit", times, int)


def show(spectrum: "Spectrum", as_json: bool) -> None:
    from pydslash.measure.plots import with_error
    from pydslash.runs.spectrum import quark_text

    def fit(state: "State") -> tuple[str, ...]:
        if not (plateau := state.plateau):
            return state.note.partition(":")[0], "", "", ""
        first, last = plateau.window
        quality = "", ""
        if plateau.chi2 is not None:
            quality = f"{plateau.chi2:.1f} / {plateau.dof}", f"{plateau.p_value:.2f}"
        return with_error(plateau.mass, plateau.error), f"{first} to {last}", *quality

    if incomplete := spectrum.results.incomplete:
        names = ", ".join(incomplete[:5]) + ", ..." * (len(incomplete) > 5)
        print_note(f"Left out, since some of their tasks are not done: {names}")
    if as_json:
        print_json(spectrum.document())
        return
    key = spectrum.results.parameters.action.quark_key
    print(f"{spectrum.describe()}; energies in lattice units, with jackknife errors")
    if spectrum.states:
        print()
        print_table(
            ("channel", "source", "sink", key, "momentum", "energy", "times", "chi2 / dof", "p"),
            (
                (s.channel, s.source, s.sink, quark_text(s.quarks), s.momentum, *fit(s))
                for s in spectrum.states
            ),
        )
    if spectrum.loops:
        print()
        print_table(
            ("loop", "source", key, "momentum", "real part on a slice", "imaginary part"),
            (
                (
                    *(loop.channel, loop.source, loop.quark, loop.momentum),
                    with_error(float(loop.mean.value.real), float(loop.mean.error.real)),
                    with_error(float(loop.mean.value.imag), float(loop.mean.error.imag)),
                )
                for loop in spectrum.loops
            ),
        )
