"""What a run measures, and how, as checked plain data. docs/runs.md describes every key.

`Physics` holds all that decides the numbers, so results may be combined if and only if theirs are
equal. `Solver` and `Compute` change them by no more than the tolerance.
"""

import unicodedata
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from pydslash.mrhs.solve import MAX_ITERATIONS
from pydslash.runs.channels import channel_name, gammas_of
from pydslash.runs.spelling import (
    Count,
    Four,
    Index,
    Phase,
    Positive,
    Real,
    Several,
    Tables,
    Three,
    Vectors,
    Whole,
    Word,
    nameable,
    suggestion,
)
from pydslash.solvers.options import checked_options
from pydslash.wilson import action

POINT_SINK, SMEARED_SINK = "point", "smeared"
MOST_TASKS = 100_000  # on one configuration


class Section(BaseModel):
    """A table of a run file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggestion(key, cls.model_fields)}")
        return given


def _by_kind(*kinds: str, default: str = "") -> Discriminator:
    """Chooses a table's model by its `kind`. Tags are in brackets, to tell them from keys."""

    def tag(given: Any) -> str:
        kind = given.get("kind", default) if isinstance(given, dict) else getattr(given, "kind", "")
        return f"<{str(kind).strip().lower()}>"

    message = f"this must be a table whose kind is one of {', '.join(kinds)}"
    return Discriminator(tag, custom_error_type="kind", custom_error_message=message)


class Stout(Section):
    kind: Word[Literal["stout"]]
    rho: Annotated[Positive, Field(le=1)]
    steps: Count
    spatial: bool = False


class Ape(Section):
    kind: Word[Literal["ape"]]
    alpha: Annotated[Positive, Field(le=1)]
    steps: Count
    spatial: bool = False


LinkSmearing = Annotated[
    Annotated[Stout, Tag("<stout>")] | Annotated[Ape, Tag("<ape>")], _by_kind("stout", "ape")
]


class Gaussian(Section):
    """Quark smearing, with the file's links or those that `links` makes of them."""

    width: Positive
    steps: Count
    links: LinkSmearing | None = None


class Clover(Section):
    space: Real
    time: Real


class Anisotropy(Section):
    xi0: Positive = 1.0
    nu: Positive = 1.0


def _named(*keys: str) -> BeforeValidator:
    """Takes a pair as a list too."""

    def table(given: Any) -> Any:
        if isinstance(given, list | tuple) and len(given) == len(keys):
            return dict(zip(keys, given, strict=True))
        if isinstance(given, dict | BaseModel):
            return given
        raise ValueError(f"this must be a pair [{', '.join(keys)}], not {given!r}")

    return BeforeValidator(table)


def _both(given: Any) -> Any:
    return [given, given] if isinstance(given, int | float | str) else given


class Action(Section):
    kappa: Several[Positive] = ()
    mass: Several[Real] = ()
    csw: Annotated[Clover, _named("space", "time"), BeforeValidator(_both)] = Clover(
        space=0, time=0
    )
    anisotropy: Annotated[Anisotropy, _named("xi0", "nu")] = Anisotropy()
    cf: Real = 1.0
    boundary: Four[Phase] = (1, 1, 1, -1)
    links: LinkSmearing | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if bool(self.kappa) == bool(self.mass):
            raise ValueError("give exactly one of kappa and mass")
        for keywords in self.operators():
            action.Action.of(**keywords)
        return self

    @property
    def quark_key(self) -> str:
        return "kappa" if self.kappa else "mass"

    @property
    def quarks(self) -> tuple[float, ...]:
        return self.kappa or self.mass

    def operators(self) -> list[dict[str, Any]]:
        """Each quark's arguments for `Wilson`."""
        shared = self.model_dump(include={"csw", "cf", "anisotropy"}) | {"boundary": self.boundary}
        return [
            shared | {"kappa": None, "mass": None, self.quark_key: quark} for quark in self.quarks
        ]


def _plain_name(name: str) -> str:
    """Such a name is safe in a file's name, and no spreadsheet takes it for a formula."""
    name = unicodedata.normalize("NFC", name.strip())
    if not (
        name[:1].isalpha() and len(name) <= 24 and all(c.isalnum() or c in " _-" for c in name)
    ):
        raise ValueError(
            f"a name is a letter and up to 23 more letters, digits, spaces, _ or -, not {name!r}"
        )
    return nameable(name)


class _Source(Section):
    """A named series of sources. A task takes `block` of them."""

    name: Annotated[str, AfterValidator(_plain_name)]
    block: Count = 1

    @model_validator(mode="before")
    @classmethod
    def _named_by_kind(cls, given: Any) -> Any:
        return {"name": str(given.get("kind", "point")).strip().lower()} | given


class Point(_Source):
    kind: Word[Literal["point"]] = "point"
    positions: Annotated[Vectors[Four[Index]], Field(min_length=1)] = ((0, 0, 0, 0),)
    smearing: Gaussian | None = None

    @property
    def count(self) -> int:
        return len(self.positions)


class _Slices(_Source):
    times: Annotated[Several[Index], Field(min_length=1)] = (0,)
    fix_gauge: Word[Literal["coulomb", "landau", "none"]] = "coulomb"
    fix_tol: Annotated[Positive, Field(lt=1)] = 1e-14
    smearing: Gaussian | None = None

    @property
    def count(self) -> int:
        return len(self.times)


class Wall(_Slices):
    kind: Word[Literal["wall"]]

    @property
    def carried(self) -> tuple[int, ...]:
        return 0, 0, 0


class Momentum(_Slices):
    kind: Word[Literal["momentum"]]
    momentum: Three[Whole]

    @property
    def carried(self) -> tuple[int, ...]:
        return self.momentum


def _sorted(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(entries))


def _british(word: Any) -> Any:
    return "colour" if word == "color" else word


Diluted = Word[Annotated[Literal["spin", "colour", "time"], BeforeValidator(_british)]]


class Noise(_Source):
    kind: Word[Literal["noise"]]
    count: Count
    group: Word[Literal["z4", "z2"]] = "z4"
    dilution: Annotated[Several[Diluted], AfterValidator(_sorted)] = ()
    seed: Index = 0

    @model_validator(mode="before")
    @classmethod
    def _enough_columns(cls, given: Any) -> Any:
        """The solver is fastest on about twelve at once, which dilution alone can provide."""
        return {"block": 1 if given.get("dilution") else 12} | given


Source = Annotated[
    Annotated[Point, Tag("<point>")]
    | Annotated[Wall, Tag("<wall>")]
    | Annotated[Momentum, Tag("<momentum>")]
    | Annotated[Noise, Tag("<noise>")],
    _by_kind("point", "wall", "momentum", "noise", default="point"),
]
Channels = Several[Annotated[str, BeforeValidator(channel_name)]]


class Measure(Section):
    mesons: Channels = ("pion", "rho")
    nucleon: bool = False
    loops: Channels = ("all",)
    momenta: Annotated[Vectors[Three[Whole]], Field(min_length=1)] = ((0, 0, 0),)
    sink_smearing: Gaussian | None = None

    @property
    def sinks(self) -> tuple[str, ...]:
        return (POINT_SINK, SMEARED_SINK) if self.sink_smearing else (POINT_SINK,)

    @property
    def meson_gammas(self) -> list[int]:
        return gammas_of(self.mesons)

    @property
    def loop_gammas(self) -> list[int]:
        return gammas_of(self.loops)


class Physics(Section):
    action: Action
    source: Annotated[Tables[Source], Field(min_length=1)] = (Point(name="point"),)
    measure: Measure = Measure()
    tol: Positive

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = Counter(source.name.casefold() for source in self.source)
        momenta = set(self.measure.momenta)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise ValueError(f"two sources are called {repeated[0]!r}: give each its own name")
        if (tasks := sum(-(-source.count // source.block) for source in self.source)) > MOST_TASKS:
            raise ValueError(
                f"the sources make {tasks:,} tasks on each configuration, of at most "
                f"{MOST_TASKS:,}: give them a larger block"
            )
        for source in self.source:
            if isinstance(source, Noise) and not self.measure.loops:
                raise ValueError(f"source {source.name!r} measures nothing: give measure.loops")
            if not (isinstance(source, Noise) or self.measure.mesons or self.measure.nucleon):
                raise ValueError(f"source {source.name!r} measures nothing: give measure.mesons")
            if isinstance(source, Wall | Momentum) and source.carried not in momenta:
                raise ValueError(
                    f"the hadrons of source {source.name!r} have the momentum "
                    f"{list(source.carried)}: add it to measure.momenta"
                )
        return self

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The quark and the antiquark of each meson, as places in the list of masses."""
        count = len(self.action.quarks)
        return [(i, j) for i in range(count) for j in range(i, count)]

    @property
    def depends_on_gauge(self) -> bool:
        """Whether the results would change under a gauge transformation of the file."""
        return any(isinstance(each, _Slices) and each.fix_gauge == "none" for each in self.source)

    def bounded(self, open_boundary: bool) -> bool:
        """Whether time ends for the quarks, on links that are open or not."""
        return open_boundary or not self.action.boundary[3]

    def source_named(self, name: str) -> Source:
        return next(source for source in self.source if source.name == name)


class Solver(Section):
    tol: Positive = 1e-10
    method: Word[str] = "auto"
    precision: Word[str] = "auto"
    max_iterations: Count = MAX_ITERATIONS

    @model_validator(mode="after")
    def _possible(self) -> Self:
        checked_options(self.tol, self.method, self.precision, self.max_iterations)
        return self


class Compute(Section):
    device: Word[Literal["cpu", "cuda"]] = "cpu"
    memory: Positive | str | None = None
    grid: Four[Count] | None = None
