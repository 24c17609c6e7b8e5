"""Finds a model's named dimensions, and which of its inputs' dimensions are the batch."""

import re
from collections.abc import Collection, Mapping, Sequence

from orchestrator.models.source import Dimension, Input

_BATCH = re.compile(r"(\w*_)?batch(_?(size|dim|axis))?(_?\d+)?", re.IGNORECASE)
_LETTERS = ("N", "n", "B", "b")
_NOT_BATCH = re.compile(r"seq|time|len|step|frame|height|width|channel|^num|^n_|^[thw]$", re.IGNORECASE)
GENERATED = re.compile(r"unk__\d+|.*_dynamic_axes_\d+|s\d+|dynamicdimension\.\d+", re.IGNORECASE)

Place = tuple[str, int]  # an input's name and one of its axes


class Swept(tuple[int, ...]):
    """A shape that --sweep gave, so that an error names that flag."""


def sums(names: Collection[str]) -> dict[str, list[str]]:
    """The terms, names or numbers, of each dimension that is a sum of others, as `past + length` is.

    Exporters of decoders also call `past_X + X` either `total_X` or, whatever X is, `past_X + 1`.
    """
    found = {name: [term.strip() for term in name.split("+")] for name in names if "+" in name}
    for name in names:
        if f"past_{name}" in names:
            found |= {total: [f"past_{name}", name] for total in (f"total_{name}", f"past_{name} + 1")}
    return {
        total: terms
        for total, terms in found.items()
        if total in names and all(term in names or re.fullmatch("[0-9]{1,9}", term) for term in terms)
    }


def named_places(inputs: Sequence[Input]) -> dict[str, list[Place]]:
    places: dict[str, list[Place]] = {}
    for each in inputs:
        for axis, size in enumerate(each.dimensions or ()):
            if isinstance(size, str):
                places.setdefault(size, []).append((each.name, axis))
    return places


def find_batch(inputs: Sequence[Input], stated: Mapping[Place, int]) -> list[Place]:
    """Where the batch is: by name, else in the first dynamic leading dimension, else in the fixed ones."""
    named = named_places(inputs)
    leading: dict[Place, Dimension] = {
        (each.name, each.batch_axis): each.dimensions[each.batch_axis]
        for each in inputs
        if each.batch_axis is not None
        and each.dimensions
        and (len(each.dimensions) > 1 or each.dimensions[0] in _LETTERS)
    }
    dynamic = {
        place: size
        for place, size in leading.items()
        if size is None or (isinstance(size, str) and not _NOT_BATCH.search(size))
    }

    def tied(place: Place) -> list[Place]:
        size = dynamic[place]
        return named[size] if isinstance(size, str) else [place]

    def unnamed(place: Place) -> bool:
        return dynamic[place] is None or bool(GENERATED.fullmatch(str(dynamic[place])))

    first = next(iter(leading), None)
    likely = [place for place in dynamic if place == first or unnamed(place) or dynamic[place] in _LETTERS]
    places = [place for name in named if _BATCH.fullmatch(name) for place in named[name]]
    if not places and likely:
        places = list(tied(likely[0]))
    if not places:
        if first is None or not isinstance(own := leading[first], int):
            return []
        vectors = [(each.name, 0) for each in inputs if each.dimensions == (own,)]
        return [place for place in leading if leading[place] == own] + vectors
    # Some exporters name each input's batch apart. Those follow too, unless the user sized them otherwise.
    said = next((stated[place] for place in places if place in stated), None)
    for place in filter(unnamed, dynamic):
        if place not in places and (said is None or stated.get(place, said) == said):
            places += tied(place)
    return places
