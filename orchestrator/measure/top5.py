"""The classes that a run's outputs rank highest."""

import math
import re
from collections.abc import Sequence

import numpy as np

from orch_worker.sampling import Array
from orchestrator.errors import InputError
from orchestrator.models.inputs.labels import Labels
from orchestrator.text import listed, quoted, shape_text
from orchestrator.values import Prediction

IMAGENET = 1000  # TensorFlow's models have one more: class 0 is the background
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|unused|none|unknown|)[\W_]*", re.IGNORECASE)


def align(labels: Labels, shapes: Sequence[Sequence[int]], batch: int) -> tuple[int, tuple[str, ...]]:
    """Which output holds the scores, and a name for each of its classes."""
    names, counts = labels.names, [classes_in(shape, batch) for shape in shapes]
    options = [names]
    if len(names) == IMAGENET + 1 and _BACKGROUND.fullmatch(names[0]):
        options.append(names[1:])
    if len(names) == IMAGENET and not (labels.gaps or _BACKGROUND.fullmatch(names[0])):
        options.append(("background", *names))
    for option in options:
        if len(option) in counts:
            return counts.index(len(option)), option
    has = f"--labels {quoted(labels.file)} has {len(names)} name{'s' * (len(names) != 1)}"
    if classes := next(filter(None, counts), None):
        raise InputError(
            f"{has}, from {quoted(names[0])} to {quoted(names[-1])}, but the model has {classes} classes; "
            "give one name for each, with no heading or blank line"
        )
    raise InputError(
        f"{has}, but no output has one score for each class ({listed(map(shape_text, shapes), 4)}); "
        "leave --labels out"
    )


def top5(outputs: Sequence[Array], labels: Labels, batch: int) -> tuple[Prediction, ...]:
    """The five highest classes for the batch's first sample. Ties go to the lower index."""
    place, names = align(labels, [each.shape for each in outputs], batch)
    scores = outputs[place].reshape(batch, -1)[0].astype(np.float64)
    if np.isnan(scores).any() or not np.isfinite(scores.max()):
        raise InputError("the scores hold NaN or infinity, so they have no order; check the inputs")
    chances = _probabilities(scores) if outputs[place].dtype.kind == "f" else None
    return tuple(
        Prediction(int(at), names[at], float(scores[at]), None if chances is None else float(chances[at]))
        for at in np.argsort(-scores, kind="stable")[:5]
        if np.isfinite(scores[at])
    )


def classes_in(shape: Sequence[int], batch: int) -> int | None:
    """The number of classes in an output such as N×C or N×C×1×1. None for any other shape."""
    sample = shape[1:] if shape and shape[0] == batch else shape if batch == 1 else ()
    return math.prod(sample) if sum(size != 1 for size in sample) == 1 else None


def _probabilities(scores: Array) -> Array:
    if scores.min() >= 0 and abs(scores.sum() - 1) < 0.01:  # the model ends in a softmax
        return scores
    powers = np.exp(scores - scores.max())
    return powers / powers.sum()
