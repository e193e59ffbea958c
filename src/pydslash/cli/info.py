import pydslash as ds
from pydslash.cli import options
from pydslash.cli.display import print_facts, print_json
from pydslash.parallel.grid import spelled


def info(
    file: options.GaugeFile,
    dims: options.Dims = None,
    no_verify: options.NoVerify = False,
    as_json: options.Json = False,
) -> None:
    """Verify a gauge file and describe its links as stored."""
    gauge = ds.load_gauge(file, dims=options.integers("--dims", dims), verify=not no_verify)
    origin = gauge.origin
    assert origin is not None
    folded = ["xyzt"[mu] for mu in origin.folded_signs]
    facts = {
        "format": origin.format,
        "dims": gauge.lattice.dims,
        "bits": origin.bits,
        "checksum": origin.checksum,
        "verified": origin.verified,
        "plaquette": gauge.plaquette(),
        "link_trace": origin.link_trace,
        "su3_defect": gauge.links.quality.defect,
        "folded_signs": folded,
        "open_boundary": gauge.open_boundary,
    }
    if as_json:
        print_json(facts)
        return
    facts |= {
        "dims": spelled(gauge.lattice.dims),
        "checksum": origin.checksum or "none in the file",
        "verified": "yes" if origin.verified else "NO: the links do not match the header",
        "su3_defect": f"{facts['su3_defect']:.1e}",
        "folded_signs": f"{', '.join(folded)} (taken out on loading)" if folded else "none",
        "open_boundary": "in t (the last time links are zero)" if gauge.open_boundary else "none",
    }
    print_facts({name.replace("_", " "): value for name, value in facts.items()})
