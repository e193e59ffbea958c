"""What a propagator file says of its field, checked. docs/files.md describes each entry."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from pydslash.errors import FileError
from pydslash.parallel.grid import Extents

T = TypeVar("T")
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # HDF5 could not hold it again
Whole = Annotated[int, Field(ge=0, lt=2**63)]
Two = Annotated[list[T], Field(min_length=2, max_length=2)]
Four = Annotated[list[T], Field(min_length=4, max_length=4)]
Twelve = Annotated[list[T], Field(min_length=12, max_length=12)]
Nothing = Annotated[list[T], Field(max_length=0)]
_ABSENT: Any = None


class _Facts(BaseModel):
    format: Text = _ABSENT
    format_version: Whole = _ABSENT
    pydslash_version: Text = _ABSENT
    created: Text = _ABSENT
    dims: Four[Whole] = _ABSENT
    source: Four[Whole] = _ABSENT
    boundary: Four[complex] | Nothing[complex] = _ABSENT
    source_description: Text = _ABSENT
    sink_description: Text = _ABSENT
    kappa: float = _ABSENT
    mass: float = _ABSENT
    csw: Two[float] = _ABSENT
    anisotropy: Two[float] = _ABSENT
    cf: float = _ABSENT
    adjoint: bool = _ABSENT
    gauge_file: Text = _ABSENT
    gauge_checksum: Text = _ABSENT
    gauge_identity: Annotated[list[FiniteFloat], Field(min_length=8, max_length=8)] = _ABSENT
    gauge_verified: bool = _ABSENT
    foreign_action: Text = _ABSENT
    noise: Text = _ABSENT
    noise_sharing: Annotated[int, Field(ge=0, le=2)] = _ABSENT
    noise_at_rest: bool = _ABSENT
    plaquette: float = _ABSENT
    open_boundary: bool = _ABSENT
    tol: float = _ABSENT
    history: Text = _ABSENT
    solve_seconds: float = _ABSENT
    memory: Whole = _ABSENT
    device: Text = _ABSENT
    grid: Four[Whole] = _ABSENT
    residuals: Twelve[float] = _ABSENT
    iterations: Twelve[Whole] = _ABSENT
    pion: Annotated[list[float], Field(fail_fast=True)] = _ABSENT


def checked_facts(given: Mapping[str, Any], dims: Extents) -> dict[str, Any]:
    """Any entry may be absent, and those that are not known are left out."""
    try:
        facts = dict(_Facts.model_validate(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise FileError(f"the file's {first['loc'][0]} is malformed: {first['msg']}") from None
    facts = {name: value for name, value in facts.items() if name in given}
    if "pion" in facts and ("source" not in facts or len(facts["pion"]) != dims[3]):
        raise FileError(f"the file's pion needs a source, and a value for each of {dims[3]} slices")
    return facts
