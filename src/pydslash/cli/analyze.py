from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_json, print_note, print_table

if TYPE_CHECKING:
    from pydslash.runs.spectrum import Spectrum, State

_MOST_NAMED = 5


def analyze(
    results: Annotated[
        Path,
        options.path_argument("RESULTS", "The folder that `dslash run` made, or its run file."),
    ],
    bin_size: Annotated[
        int | None,
        Option(
            "--bin",
            min=1,
            metavar="N",
            help="Configurations in a jackknife bin. [default: measure the autocorrelation]",
        ),
    ] = None,
    skip: Annotated[
        int,
        Option(min=0, metavar="N", help="Leave out the first N configurations of each replica."),
    ] = 0,
    fit: Annotated[
        list[str] | None,
        Option(
            metavar="[CHANNEL=]FIRST,LAST",
            help="The times of a plateau; may be repeated. [default: an average over fits]",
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
    """Fit the masses in a run's results, with their whole errors."""
    from pydslash.measure.statistics import FitError
    from pydslash.parallel.launcher import launched
    from pydslash.runs.spectrum import Spectrum

    if launched()[1]:  # under mpirun, there is work for one rank only
        return
    writers = (Spectrum.plot, plot), (Spectrum.write_fits, csv), (Spectrum.write_slices, slices_csv)
    outputs = [(write, path) for write, path in writers if path]
    options.check_outputs((plot, csv, slices_csv), overwrite)
    if plot:
        from pydslash.measure.plots import plot_format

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
    from pydslash.measure.statistics import with_error
    from pydslash.runs.spectrum import quark_text

    def fit(state: "State") -> tuple[str, ...]:
        if not (plateau := state.plateau):
            return state.note.partition(":")[0], *[""] * 6
        first, last = plateau.window
        quality = "", ""
        if plateau.chi2 is not None:
            quality = f"{plateau.chi2:.1f} / {plateau.dof}", f"{plateau.p_value:.2f}"
        energy = with_error(plateau.mass, plateau.error)
        unit = 10 ** len(energy.partition("(")[0].partition(".")[2])
        parts = " ".join(f"{part * unit:2.0f}" for part in plateau.parts)
        likeliest = f"{first} to {last}", str(plateau.states), *quality
        return energy, parts, f"{plateau.tau:.1f}", *likeliest

    reasons: dict[str, list[str]] = {}
    for name, reason in spectrum.results.left_out.items():
        reasons.setdefault(reason, []).append(name)
    for reason, names in list(reasons.items())[:_MOST_NAMED]:
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        print_note(f"Left out {', '.join(names[:_MOST_NAMED])}{more}: {reason}")
    if len(reasons) > _MOST_NAMED:
        print_note(f"{len(spectrum.results.left_out)} are left out in all; --json names each")
    if as_json:
        print_json(spectrum.document())
        return
    key = spectrum.results.parameters.action.quark_key
    print(f"{spectrum.describe()}; energies in lattice units")
    if spectrum.states:
        print()
        print_table(
            (
                *("channel", "source", "sink", key, "momentum", "energy", "parts", "tau"),
                *("times", "states", "chi2 / dof", "p"),
            ),
            (
                (s.hadron, s.origin, s.sink, quark_text(s.quarks), s.momentum, *fit(s))
                for s in spectrum.states
            ),
        )
        print(
            "\nparts: of the error, from statistics, autocorrelation, few samples, and the choice "
            "of fit\ntau: the autocorrelation time, 0.5 for independent configurations"
        )
        for note in dict.fromkeys(state.note for state in spectrum.states if state.note):
            print(note)
    if spectrum.loops:
        print()
        print_table(
            (
                "loop",
                "source",
                key,
                "momentum",
                "real part on a slice",
                "imaginary part",
                "tau",
                "times",
            ),
            (
                (
                    *(loop.channel, loop.source, loop.quark, loop.momentum),
                    with_error(float(loop.mean.value.real), float(loop.mean.error.real)),
                    with_error(float(loop.mean.value.imag), float(loop.mean.error.imag)),
                    *(f"{loop.tau:.1f}", f"{loop.times[0]} to {loop.times[-1]}"),
                )
                for loop in spectrum.loops
            ),
        )
