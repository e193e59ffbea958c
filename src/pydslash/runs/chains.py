"""The replica and the trajectory number that gauge files' names state, as H101r000n4 does."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePath

from pydslash.runs.runfile import chain_order

_ENDINGS = re.compile(r"(?<=\d)(\.[A-Za-z]\w*)+$")
_BEFORE_REPLICA = re.compile(r"(?<![a-z])(r|rep|replica|stream)[_.-]?$", re.IGNORECASE)
_CLS = re.compile(r"(.+?)_?(r\d+)n")
_SEPARATORS = "_.-/ "

Chain = dict[str, int]


def chains(names: Collection[str]) -> dict[str, Chain]:
    """For each replica, named as "ensemble|replica", its names and their rising trajectories.

    Folders and endings tell replicas apart only where two files would have one number, since a
    chain may have been moved or converted half way. Names that state no chain are numbered from 1.
    """
    ordered, found = sorted(names, key=chain_order), dict[str, Chain]()
    for label, chain in _by_label(ordered).items():
        for name, number in chain.items():
            path, repeated = PurePath(name), len({*chain.values()}) < len(chain)
            found.setdefault(f"{path.parent}/{label}" if repeated else label, {})[name] = number
    sizes = [len({*chain.values()}) for chain in found.values()]
    if sum(sizes) < len(ordered) or len(found) == len(ordered) > 2:
        found = {"": {name: number for number, name in enumerate(ordered, 1)}}
    labels = sorted(found, key=chain_order)
    return {
        replica: dict(sorted(found[label].items(), key=lambda entry: entry[1]))
        for replica, label in zip(_replica_names(labels), labels, strict=True)
    }


def _by_label(names: list[str]) -> dict[str, Chain]:
    """A label is a file's name without its trajectory: the number that varies most."""
    stems: Mapping[str, str] = {name: _ENDINGS.sub("", PurePath(name).name) for name in names}
    if len({*stems.values()}) == 1 < len(names) and not re.search(r"\d$", stems[names[0]]):
        stems = {name: name for name in names}  # as in 100/links.dat
    alike = defaultdict[tuple[str, ...], dict[str, list[str]]](dict)
    for name, stem in stems.items():
        parts = re.split(r"(\d+)", stem)
        alike[tuple(parts[::2])][name] = parts
    found = defaultdict[str, Chain](dict)
    for texts, group in alike.items():
        places = [
            (not _BEFORE_REPLICA.search(text), len({each[2 * n + 1] for each in group.values()}), n)
            for n, text in enumerate(texts[:-1])
        ]
        for name, parts in group.items():
            number = int(parts.pop(2 * max(places)[2] + 1)) if places else 0
            found["".join(parts)][name] = number
    return found


def _replica_names(labels: list[str]) -> list[str]:
    stated = [match for label in labels if (match := _CLS.fullmatch(label))]
    if len({match[2] for match in stated}) == len(labels) and len({m[1] for m in stated}) == 1:
        return [f"{match[1]}|{match[2]}" for match in stated]
    labels = [label.replace("|", "_") for label in labels]
    ensemble = PurePath(labels[0]).name.strip(_SEPARATORS) or "ensemble"
    return [f"{ensemble}|{label if len(labels) > 1 else 'r0'}" for label in labels]
