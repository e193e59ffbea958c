from pathlib import Path
from typing import Annotated

from typer import Option

import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_facts, print_json, print_pion, progress_bar
from pydslash.parallel.grid import spelled
from pydslash.typed import phase


def propagator(
    file: options.GaugeFile,
    kappa: Annotated[float | None, Option(help="The hopping parameter.")] = None,
    mass: Annotated[float | None, Option(help="The bare mass, in place of --kappa.")] = None,
    csw: Annotated[float, Option(help="The clover coefficient.")] = 0.0,
    cf: Annotated[float, Option(help="The boundary coefficient cF, for open boundaries.")] = 1.0,
    source: Annotated[str, Option(metavar="X,Y,Z,T", help="The source's site.")] = "0,0,0,0",
    boundary: Annotated[
        str,
        Option(metavar="X,Y,Z,T", help="Phases: 1, -1, 0 (Dirichlet), or a twist like 0.6+0.8i."),
    ] = "1,1,1,-1",
    tol: Annotated[float, Option(help="The true relative residual of every column.")] = 1e-10,
    solver: Annotated[
        str, Option(metavar="auto|bicgstab|cg|multigrid", help="The method.")
    ] = "auto",
    max_iterations: Annotated[
        int | None, Option(help="Give up after so many. [default: 50000]")
    ] = None,
    device: options.Device = "cpu",
    grid: options.Grid = None,
    dims: options.Dims = None,
    no_verify: options.NoVerify = False,
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Each rank's budget, such as 4GB. [default: its share]"),
    ] = None,
    out: Annotated[
        Path | None,
        options.path_option(
            "FILE", "Save the propagator: as HDF5, or for Chroma if FILE ends in .lime."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Solve for a point-source propagator, and print its pion correlator."""
    from pydslash.mrhs.solve import MAX_ITERATIONS
    from pydslash.parallel.ranks import ranks_of
    from pydslash.solvers.options import checked_options
    from pydslash.wilson.action import Action

    phases = options.listed("--boundary", boundary, phase)
    site = options.listed("--source", source, int)
    Action.of(kappa, mass, csw, None, phases, cf)  # mistakes should not wait for a large file
    ranks_of().on_first(lambda: options.check_outputs([out], overwrite, file))
    limit = MAX_ITERATIONS if max_iterations is None else max_iterations
    checked_options(tol, solver, "auto", limit)
    gauge = ds.load_gauge(
        file,
        device,
        grid=options.integers("--grid", grid),
        dims=options.integers("--dims", dims),
        verify=not no_verify,
    )
    dirac = ds.Wilson(gauge, kappa, mass=mass, csw=csw, cf=cf, boundary=phases)
    with progress_bar("Solving 12 columns") as progress:
        prop = ds.propagator(
            dirac, site, tol, solver=solver, max_iterations=limit, memory=memory, progress=progress
        )
    try:
        if out:
            ds.save_propagator(prop, out, overwrite=overwrite)
    finally:  # a full disk should not cost the correlator too
        _report(prop, as_json)


def _report(prop: "ds.Propagator", as_json: bool) -> None:
    pion, dirac, lattice = ds.meson(prop), prop.dirac, prop.x.lattice
    if as_json:
        solve = {
            "residuals": prop.residuals,
            "iterations": prop.iterations,
            "solve_seconds": prop.seconds,
        }
        setup = {
            "dims": lattice.dims,
            "kappa": dirac.kappa,
            "mass": dirac.mass,
            "source": prop.source,
            "gauge_verified": dirac.gauge.verified,
        }
        print_json({"pion": pion, **solve, "history": prop.history, **setup, "grid": lattice.grid})
        return
    csw = dirac.action.csw_time
    edges = f", open boundaries with cF {dirac.action.cf:g}" * dirac.gauge.open_boundary
    print_pion(pion.tolist())
    print()
    print_facts(
        {
            "lattice": f"{spelled(lattice.dims)}, plaquette {dirac.gauge.plaquette():.8f}"
            + ", which does not match its header" * (not dirac.gauge.verified),
            "quark": f"kappa {dirac.kappa:.8g}, mass {dirac.mass:.8g}, csw {csw:g}{edges}",
            "solver": "; ".join(prop.history),
            "residual": f"{prop.residuals.max():.2e} at most, verified in double precision",
            "time": f"{prop.seconds:.2f} s on {lattice.describe()}",
        }
    )
