"""Chroma's propagator files: SciDAC records around big-endian `[spin, spin, colour, colour]`.

The record's XML is Chroma's own header. The file's XML holds what pydslash knows besides, as JSON.
"""

import html
import json
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pydslash.errors import FileError
from pydslash.io import scidac
from pydslash.io.checksums import SITE_CRCS
from pydslash.io.parts import converted, read_slices, site_numbers, write_records
from pydslash.io.scidac import element, elements
from pydslash.io.stored import CREATOR, StoredField
from pydslash.layout.lattice import Lattice
from pydslash.parallel.grid import spelled

SITE = (4, 4, 3, 3)


def _fermion_action(facts: Mapping[str, Any]) -> str:
    xml = elements(FermAct="UNKNOWN")
    if facts.keys() >= {"mass", "csw", "anisotropy"}:
        (space, time), (xi0, nu) = facts["csw"], facts["anisotropy"]
        anisotropy = elements(anisoP=str(xi0 != 1 or nu != 1).lower(), t_dir=3, xi_0=xi0, nu=nu)
        xml = elements(FermAct="CLOVER" if space or time else "WILSON", Mass=facts["mass"])
        xml += elements(clovCoeff=time, clovCoeffR=space, clovCoeffT=time) * bool(space or time)
        xml += elements(AnisoParam=anisotropy)
    if all(phase in (-1, 0, 1) for phase in facts["boundary"]):
        signs = " ".join(str(int(phase.real)) for phase in facts["boundary"])
        xml += elements(FermionBC=elements(FermBC="SIMPLE_FERMBC", boundary=signs))
    return xml


def _header(facts: Mapping[str, Any]) -> str:
    first, comma, _ = facts["source_description"].partition(",")
    kind = {"point": "SHELL" if comma else "POINT", "wall": "WALL"}.get(first, "UNKNOWN")
    site, t = " ".join(map(str, facts["source"])), facts["source"][3]
    source = elements(version=2, SourceType=f"{kind}_SOURCE", j_decay=3, t_srce=site, t_source=t)
    forward = elements(
        version=9,
        quarkSpinType="FULL",
        obsvP="false",
        FermionAction=_fermion_action(facts),
        InvertParam=elements(invType="PYDSLASH"),
    )
    return elements(
        Propagator=elements(
            ForwardProp=forward,
            PropSource=elements(version=6, Source=source, j_decay=3, t_source=t),
            Config_info=elements(gauge=elements(id=facts.get("gauge_checksum") or 0)),
        )
    )


def _plain(value: np.ndarray | np.generic | complex) -> object:
    return str(value) if isinstance(value, complex) else value.tolist()


def write_propagator(
    path: Path,
    overwrite: bool,
    facts: Mapping[str, Any],
    lattice: Lattice,
    local_slice: Callable[[int], np.ndarray],
    bits: int,
) -> None:
    """Collective. `local_slice` is a function from t to this rank's `[z, y, x, *SITE]`."""
    facts = lattice.ranks.gather(facts)[0]  # ranks differ in timings, and must agree on the length
    ours = html.escape(json.dumps(facts, default=_plain), quote=False)
    frame = partial(
        scidac.frame,
        lattice.dims,
        bits,
        datatype="DiracPropagator",
        spins=4,
        count=1,
        file_xml=elements(propagator=elements(id=CREATOR, pydslash=ours)),
        record_xml=_header(facts),
        more={},
        binary="scidac-binary-data",
    )
    dtype = np.dtype(scidac.PRECISIONS[str(bits)])
    slices = (
        (converted(local_slice(t).reshape(-1, *SITE), dtype), site_numbers(lattice, t))
        for t in range(lattice.local_dims[3])
    )
    write_records(path, overwrite, lattice, slices, SITE_CRCS, frame)


def _chromas_facts(xml: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if site := element(xml, "t_srce"):
        facts["source"] = [int(x) for x in site.split()]
    elif t := element(xml, "t_source"):
        facts["source"] = [0, 0, 0, int(t)]
    if "<boundary>" in xml:  # other kinds than plain signs are left for the caller to give
        twisted = "TWIST" in (element(xml, "FermBC") or "")
        signs = element(xml, "boundary") or ""
        plain = not twisted and re.fullmatch(r"([+-]?[01]\s+){4}", f"{signs} ")
        facts["boundary"] = signs.split() if plain else ()
    if kind := element(xml, "SourceType"):
        facts["source_description"] = kind.removesuffix("_SOURCE").lower()
    return facts


def stored_propagator(path: Path) -> StoredField:
    with path.open("rb") as file:
        contents = scidac.Contents(file, path.stat().st_size, "propagator")
        data, dims, checksum = contents.data, contents.dims(None), contents.checksum()
        numbers = math.prod(dims) * math.prod(SITE)
        dtype = np.dtype(contents.dtype(numbers))
        ours = element(contents.text("scidac-file-xml"), "pydslash")
        header = contents.text("scidac-record-xml")
    if data.length != numbers * dtype.itemsize:
        raise FileError(
            f"the file holds no propagator: one of {4 * dtype.itemsize} bits on {spelled(dims)} "
            f"sites takes {numbers * dtype.itemsize:,} bytes, but its field has {data.length:,}"
        )
    try:
        facts = dict(json.loads(html.unescape(ours))) if ours else _chromas_facts(header)
    except (RecursionError, TypeError, ValueError) as error:
        raise FileError(f"the propagator's header is malformed: {error}") from None

    def read(lattice: Lattice, out: np.ndarray) -> None:
        def take(t: int, sites: np.ndarray) -> None:
            out[t] = sites.reshape(out.shape[1:])

        read_slices(path, data.offset, dtype, SITE, lattice, site_numbers, checksum, take)

    return StoredField.checked(dims, facts, read)
