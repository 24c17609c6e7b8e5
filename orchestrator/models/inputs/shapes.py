"""Decides a workload's batch and input shapes from the model, --batch, --shape and --inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.errors import InputError, suggestion
from orchestrator.models.inputs.dimensions import GENERATED, Place, Swept, find_batch, named_places, sums
from orchestrator.models.source import Dimension, Input, Shape, Source
from orchestrator.text import dimensions_text, listed, quoted, shape_flag, shape_text
from orchestrator.values import TensorSpec

MAX_INPUT_BYTES = 2**30
_MAX_RANK = 32


def parse_shapes(texts: Sequence[str]) -> dict[str, Shape]:
    """Read values of --shape, such as `input_ids=1x128` or `sequence_length=128`."""
    shapes: dict[str, Shape] = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        parts = re.split(r"\s*[xX×,]\s*", sizes.strip().strip("[]()").strip().removesuffix(","))
        name = name.strip()
        if not name or not all(re.fullmatch(r"-?[0-9]{1,18}", part) for part in parts):
            raise InputError(
                f"--shape {quoted(text)} is not NAME=SIZES; write it like: --shape input=1x3x224x224"
            )
        shape = tuple(map(int, parts))
        _check_sizes(name, shape)
        if shapes.setdefault(name, shape) != shape:
            raise InputError(
                f"--shape gives {quoted(name)} two shapes; keep one (--batch 1,8 sweeps the batch)"
            )
    return shapes


def input_names(source: Source) -> set[str]:
    """Every name that --shape may use: the model's inputs, and its named dimensions."""
    return {each.name for each in source.inputs} | set(named_places(source.inputs))


def resolve(
    source: Source, batch: int | None, shapes: Mapping[str, Shape], given: Mapping[str, Shape]
) -> tuple[int, tuple[TensorSpec, ...], dict[str, list[int]]]:
    """The batch, the inputs, and each input's batch axes. `given` has the shapes found in --inputs."""
    if batch is not None and batch < 1:
        raise InputError(f"--batch {batch} is not a size; give 1 or more")
    inputs = tuple(_ranked(each, shapes.get(each.name, given.get(each.name))) for each in source.inputs)
    stated = _stated(source, inputs, shapes, given)
    declared = {(each.name, axis): size for each in inputs for axis, size in enumerate(each.dimensions or ())}
    batch_places = find_batch(inputs, {place: sizes[0][0] for place, sizes in stated.items()})
    groups = [places for places in named_places(inputs).values() if places[0] not in batch_places]
    groups += [
        [place] for place, size in declared.items() if not isinstance(size, str) and place not in batch_places
    ]

    sizes: dict[Place, int] = {}
    for places in groups:
        size = _size(
            source, places[0], declared[places[0]], [said for at in places for said in stated.get(at, [])]
        )
        if size is not None:
            sizes.update(dict.fromkeys(places, size))
    ranked = all(each.dimensions is not None for each in inputs)
    if ranked and not batch_places and batch not in (None, 1):
        raise InputError(
            f"--batch {batch} cannot apply to {quoted(source.name)}: its inputs have no batch dimension; "
            "leave --batch out, or export the model with a dimension named batch"
        )
    if batch is None:
        own = declared[batch_places[0]] if batch_places else 1
        said = _agreed("the batch", [said for at in batch_places for said in stated.get(at, [])])
        if said == 0:
            raise InputError("the batch would be 0, so there is nothing to time; give 1 or more")
        batch = said or (own if isinstance(own, int) else source.default_sizes.get(own or "", 1))
    sizes.update(dict.fromkeys(batch_places, batch))

    _work_out_sums(named_places(inputs), sizes)
    _ask_for_missing(source.name, inputs, sizes)
    specs = tuple(
        TensorSpec(
            each.name, tuple(sizes[each.name, a] for a in range(len(each.dimensions or ()))), each.dtype
        )
        for each in inputs
    )
    total = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in specs)
    if total > MAX_INPUT_BYTES:
        raise InputError(
            f"the inputs of {quoted(source.name)} would take more than the limit of 1 GB "
            f"({listed(shape_text(spec.shape) for spec in specs)}); use a smaller --batch or --shape"
        )
    return batch, specs, {each.name: [a for name, a in batch_places if name == each.name] for each in inputs}


def _check_sizes(name: str, shape: Shape) -> None:
    if min(shape, default=0) < 0 or len(shape) > _MAX_RANK:
        raise InputError(
            f"the shape of {quoted(name)} is not usable; give up to {_MAX_RANK} sizes, each 0 or more"
        )


def _ranked(declared: Input, shape: Shape | None) -> Input:
    if declared.dimensions is None and shape is not None:
        return replace(declared, dimensions=(None,) * len(shape))
    return declared


def _stated(
    source: Source, inputs: Sequence[Input], shapes: Mapping[str, Shape], given: Mapping[str, Shape]
) -> dict[Place, list[tuple[int, str]]]:
    """Every size that the user gave for each place, with the words that gave it."""
    by_name, named = {each.name: each for each in inputs}, named_places(inputs)
    claims = [
        (name, shape, shape_flag(name, shape, "--sweep" if isinstance(shape, Swept) else "--shape"))
        for name, shape in shapes.items()
    ]
    claims += [
        (name, shape, f"{quoted(name)} in --inputs ({shape_text(shape)})") for name, shape in given.items()
    ]
    stated: dict[Place, list[tuple[int, str]]] = {}
    for name, shape, who in claims:
        _check_sizes(name, shape)
        if name in by_name:
            dimensions = by_name[name].dimensions or ()
            if len(shape) != len(dimensions):
                raise InputError(
                    f"{who} has the wrong number of dimensions: that input is {dimensions_text(dimensions)}; "
                    f"give it {len(dimensions)}"
                )
            found = {(name, axis): size for axis, size in enumerate(shape)}
        elif name in named and len(shape) == 1:
            found = dict.fromkeys(named[name], shape[0])
        elif name in named:
            raise InputError(f"{who} names one dimension; give one size: {shape_flag(name, shape[-1:])}")
        else:
            known = [*by_name, *named]
            raise InputError(
                f"{quoted(source.name)} has no input or dimension {quoted(name)}{suggestion(name, known)}; "
                f"--shape takes: {listed(known)}"
            )
        for place, size in found.items():
            stated.setdefault(place, []).append((size, who))
    return stated


def _agreed(what: str, said: Sequence[tuple[int, str]]) -> int | None:
    for size, who in said:
        if size != said[0][0]:
            raise InputError(f"{said[0][1]} and {who} disagree about {what}; make them equal, or drop one")
    return said[0][0] if said else None


def _size(source: Source, place: Place, declared: Dimension, said: Sequence[tuple[int, str]]) -> int | None:
    what = quoted(declared) if isinstance(declared, str) else f"axis {place[1]} of {quoted(place[0])}"
    size = _agreed(what, said)
    if isinstance(declared, int):
        if size not in (None, declared):
            raise InputError(
                f"{said[0][1]} does not fit {quoted(source.name)}, where {what} is fixed at {declared}; "
                "use that size, or export the model with a dynamic one"
            )
        return declared
    if declared is None:
        return size
    if size and size > (largest := source.largest_sizes.get(declared, size)):
        raise InputError(
            f"{said[0][1]} is too large for {quoted(source.name)}; keep {what} at {largest} or less"
        )
    return source.default_sizes.get(declared) if size is None else size


def _work_out_sums(named: Mapping[str, Sequence[Place]], sizes: dict[Place, int]) -> None:
    """Add to `sizes` the one that is missing from a sum, be it the total or a term."""
    for total, terms in 2 * list(sums(named).items()):  # a term that one sum gives may complete another
        known = {term: int(term) for term in terms if term not in named}
        known |= {name: sizes[places[0]] for name, places in named.items() if places[0] in sizes}
        missing = [name for name in (total, *terms) if name not in known]
        if len(missing) == 1:
            given = sum(known.get(term, 0) for term in terms)
            if (size := known[total] - given if total in known else given) < 0:
                raise InputError(f"{quoted(total)} is a sum that includes {given}; make it {given} or more")
            sizes.update(dict.fromkeys(named[missing[0]], size))


def _ask_for_missing(model: str, inputs: Sequence[Input], sizes: Mapping[Place, int]) -> None:
    names, flags = {each.name for each in inputs}, []
    totals = sums(named_places(inputs))
    for each in inputs:
        if each.dimensions is None:
            flags.append(shape_flag(each.name, ["SIZE", "SIZE", "..."]))
            continue
        missing = [size for axis, size in enumerate(each.dimensions) if (each.name, axis) not in sizes]
        if any(size is None or size in names or GENERATED.fullmatch(str(size)) for size in missing):
            shape = [sizes.get((each.name, axis), "SIZE") for axis in range(len(each.dimensions))]
            flags.append(shape_flag(each.name, shape))
        else:
            flags += [shape_flag(str(name), ["SIZE"]) for name in missing if name not in totals]
    if flags:
        generates = {"input_ids", "past_key_values.0.key"} <= {each.name for each in inputs}
        other = "generate with orch submit --new-tokens 64, or " * generates
        raise InputError(
            f"{quoted(model)} has dynamic dimensions; {other}add, with a number for each SIZE: "
            + " ".join(dict.fromkeys(flags))
        )
