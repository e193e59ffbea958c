"""The XML in which Chroma says what a propagator is, from and to the facts of docs/files.md."""

import re
from collections.abc import Mapping
from typing import Any

from pydslash.io.scidac import element, elements

_OUR_ACTIONS = ("WILSON", "CLOVER")


def _fermion_action(facts: Mapping[str, Any]) -> str:
    xml = elements(FermAct="UNKNOWN")
    if facts.keys() >= {"mass", "csw", "anisotropy"} and "foreign_action" not in facts:
        (space, time), (xi0, nu) = facts["csw"], facts["anisotropy"]
        anisotropy = elements(anisoP=str(xi0 != 1 or nu != 1).lower(), t_dir=3, xi_0=xi0, nu=nu)
        xml = elements(FermAct="CLOVER" if space or time else "WILSON", Mass=facts["mass"])
        xml += elements(clovCoeff=time, clovCoeffR=space, clovCoeffT=time) * bool(space or time)
        xml += elements(AnisoParam=anisotropy)
    if all(phase in (-1, 0, 1) for phase in facts["boundary"]):
        signs = " ".join(str(int(phase.real)) for phase in facts["boundary"])
        xml += elements(FermionBC=elements(FermBC="SIMPLE_FERMBC", boundary=signs))
    return xml


def _end(description: str, end: str) -> str:
    """The kind and displacement of the "Source" or the "Sink"."""
    first, *changes = description.split(", ")
    smeared = any(change.startswith("Gaussian") for change in changes)
    kinds = {"point": "SHELL" if smeared else "POINT", "shell": "SHELL", "wall": "WALL"}
    displaced = any(change.startswith(("shift", "displaced")) for change in changes)
    return elements(
        version=2,
        **{f"{end}Type": f"{kinds.get(first, 'UNKNOWN')}_{end.upper()}"},
        j_decay=3,
        Displacement=elements(version=1, DisplacementType="UNKNOWN" if displaced else "NONE"),
    )


def header(facts: Mapping[str, Any]) -> str:
    site, t = " ".join(map(str, facts["source"])), facts["source"][3]
    source = _end(facts["source_description"], "Source") + elements(t_srce=site, t_source=t)
    forward = elements(
        version=9,
        quarkSpinType="FULL",
        obsvP="false",
        FermionAction=_fermion_action(facts),
        InvertParam=elements(invType="PYDSLASH"),
    )
    xml = elements(
        ForwardProp=forward,
        PropSource=elements(version=6, Source=source, j_decay=3, t_source=t),
        Config_info=elements(gauge=elements(id=facts.get("gauge_checksum") or 0)),
    )
    if facts["sink_description"] == "point":
        return elements(Propagator=xml)
    sink = elements(version=5, Sink=_end(facts["sink_description"], "Sink"), j_decay=3)
    return elements(SinkSmear=elements(PropSink=sink) + xml)


def _section(xml: str, tag: str) -> str:
    return xml.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]


def _description(xml: str, end: str) -> str | None:
    if not (kind := element(xml, f"{end}Type") or element(xml, f"{end.lower()}_type")):
        return None
    displacement, length = element(xml, "DisplacementType"), element(xml, "disp_length")
    displaced = length != "0" and (displacement or length) not in (None, "NONE")
    return kind.removesuffix(f"_{end.upper()}").lower() + ", displaced" * displaced


def _boundary(action: str) -> list[str]:
    """Empty for other kinds than plain signs, which are left for the caller to give."""
    kind, signs = element(action, "FermBC") or "SIMPLE_FERMBC", element(action, "boundary") or ""
    if kind == "PERIODIC_FERMBC":
        return ["1"] * 4
    plain = kind == "SIMPLE_FERMBC" and re.fullmatch(r"([+-]?[01]\s+){4}", f"{signs} ")
    return signs.split() if plain else []


def _operator(action: str) -> dict[str, Any]:
    def number(tag: str, default: float = 0.0) -> float:
        return float(element(action, tag) or default)

    facts: dict[str, Any] = {}
    if element(action, "Mass") or element(action, "Kappa"):
        facts["mass"] = number("Mass") if element(action, "Mass") else 0.5 / number("Kappa") - 4
    if (name := element(action, "FermAct") or "UNKNOWN") == "UNKNOWN":
        return facts
    if (plain := name.removeprefix("UNPRECONDITIONED_")) not in _OUR_ACTIONS or number("TwistedM"):
        return facts | {"foreign_action": name + " with a twisted mass" * bool(number("TwistedM"))}
    anisotropic = element(action, "anisoP") == "true"
    tags = ("clovCoeffR", "clovCoeffT") if anisotropic else ("clovCoeff",) * 2
    return facts | {
        "csw": [number(tag) * (plain == "CLOVER") for tag in tags],
        "anisotropy": [number(tag, 1) if anisotropic else 1.0 for tag in ("xi_0", "nu")],
        "adjoint": False,
    }


def stated_facts(xml: str) -> dict[str, Any]:
    """A sequential propagator's header also describes its forward ones, with their sinks."""
    sequential, facts = _section(xml, "SeqProp"), dict[str, Any]()
    action = _section(sequential or xml, "FermionAction") or xml
    source = _section(xml, "PropSource") or xml
    if element(source, "j_decay") in (None, "3") and (t := element(source, "t_source")):
        facts["source"] = t.split() if len(t.split()) > 1 else [0, 0, 0, t]  # a site, in old files
    if site := element(source, "t_srce"):
        facts["source"] = site.split()
    if described := "sequential" if sequential else _description(source, "Source"):
        facts["source_description"] = described
    if not sequential and (sink := _section(xml, "PropSink")):
        facts["sink_description"] = _description(sink, "Sink") or "unknown"
    return facts | _operator(action) | {"boundary": _boundary(action)}
