"""What a reduced precision costs: how near a run's outputs are to the float model's, and to the truth."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orch_worker import sampling
from orch_worker.sampling import Array
from orchestrator.measure.check import is_ordinary
from orchestrator.measure.tables import columns_of
from orchestrator.measure.top5 import classes_in
from orchestrator.values import Accuracy, Batches, Fidelity

_BEST_DB = 150.0  # for equal outputs; float32 itself resolves no more
_RUINED_DB = 10.0  # the noise is then a third of the signal
_FAR_BELOW_DB = 15.0
_MAX_OUTPUTS = 2  # of a classifier; a detector's many outputs can each look like scores for classes
_LEAST_AGREEMENT, _ENOUGH_TO_AGREE = 0.75, 20


@dataclass(frozen=True)
class Yardstick:
    """What a run's outputs are held against, once they have passed their check."""

    on_feed: Path | None = None  # the float model's outputs on the timed inputs
    samples: Batches | None = None  # to be run after the rounds
    on_samples: Path | None = None  # its outputs on those, batch after batch
    ranked: tuple[bool, ...] = ()  # for each output, whether its rows may change places


def judged(
    yardstick: Yardstick, timed: Sequence[Array], sampled: Sequence[Array], batch: int
) -> tuple[Fidelity | None, Accuracy | None]:
    """The fidelity and accuracy of a run with these outputs on the timed inputs, and on the samples."""
    samples, own = yardstick.samples, None
    if yardstick.on_feed:
        own = fidelity([timed], [sampling.unpack(yardstick.on_feed)], batch, batch, yardstick.ranked)
    if not (samples and sampled):
        return own, None
    count, held_out = math.ceil(samples.samples / batch), None
    ours = _batches(sampled, count)
    if yardstick.on_samples:
        theirs = _batches(sampling.unpack(yardstick.on_samples), count)
        held_out = fidelity(ours, theirs, batch, samples.samples, yardstick.ranked)
    if samples.classes and (chosen := _top1(ours, batch)) is not None:
        right = chosen[: samples.samples] == samples.classes
        return held_out, Accuracy(float(right.mean()), samples.samples)
    # Badly prepared calibration data agrees with itself, and only other inputs can show it.
    if own and (not held_out or own.snr_db < min(_RUINED_DB, held_out.snr_db - _FAR_BELOW_DB)):
        return own, None
    return held_out, None


def fidelity(
    ours: Sequence[Sequence[Array]],
    theirs: Sequence[Sequence[Array]],
    batch: int,
    samples: int,
    ranked: Sequence[bool] = (),
) -> Fidelity | None:
    """The fidelity of the worst float output, given each batch's outputs. None if no two can be compared.

    A detector's scores count as an output of their own. Ranked rows do not count: one swap drowns them.
    """
    if len(ours[0]) != len(theirs[0]):
        return None
    outputs = zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True)
    plain = (pair for place, pair in enumerate(outputs) if not any(ranked[place : place + 1]))
    if not (found := [each for pair in plain for part in _parts(*pair) if (each := _closeness(*part))]):
        return None
    shapes = [each.shape for each in ours[0]]
    classifies = len(shapes) <= _MAX_OUTPUTS and shapes == [each.shape for each in theirs[0]]
    a, b = (_top1([outputs[:1] for outputs in side], batch) for side in (ours, theirs))
    agreement = float((a == b)[:samples].mean()) if classifies and a is not None else None
    return Fidelity(*min(found), agreement, samples)


def is_ruined(found: Fidelity) -> bool:
    agreement = found.top1_agreement if found.samples >= _ENOUGH_TO_AGREE else None
    return found.snr_db < _RUINED_DB or (agreement is not None and agreement < _LEAST_AGREEMENT)


def _parts(
    ours: Sequence[Array], theirs: Sequence[Array]
) -> Iterator[tuple[Sequence[Array], Sequence[Array]]]:
    """One output, and then any scores in it, whose loss its coordinates would hide."""
    yield ours, theirs
    alike = len({each.shape for each in (*ours, *theirs)}) == 1 and theirs[0].dtype.kind == "f"
    if alike and (columns := columns_of(theirs[0])):
        mine, wanted = ([x.compress(columns.scores, columns.axis) for x in side] for side in (ours, theirs))
        yield mine, wanted


def _closeness(ours: Sequence[Array], theirs: Sequence[Array]) -> tuple[float, float] | None:
    """One output's signal-to-noise ratio and cosine, without a mask's values.

    A value that only ours lacks counts as 0.
    """
    sums = np.zeros(4)
    for a, b in zip(ours, theirs, strict=True):
        if a.shape != b.shape or not a.dtype.kind == b.dtype.kind == "f":
            return None
        finite = np.isfinite(b)
        x, y = np.nan_to_num(a[finite].astype(np.float64), posinf=0, neginf=0), b[finite].astype(np.float64)
        ordinary = is_ordinary(y)
        x, y = x[ordinary], y[ordinary]
        sums += y @ y, (x - y) @ (x - y), x @ y, x @ x
    signal, noise, product, own = map(float, sums)
    if not signal:
        return None
    snr_db = min(_BEST_DB, 10 * math.log10(signal / noise)) if noise else _BEST_DB
    return snr_db, min(1.0, product / math.sqrt(signal * own)) if own else 0.0


def _top1(batches: Sequence[Sequence[Array]], batch: int) -> Array | None:
    """Each sample's class, by the first output that has one score for each."""
    for output in zip(*batches, strict=True):
        if all(classes_in(each.shape, batch) for each in output):
            return np.concatenate([each.reshape(batch, -1).argmax(1) for each in output])
    return None


def _batches(outputs: Sequence[Array], count: int) -> list[Sequence[Array]]:
    size = len(outputs) // count
    return [outputs[start : start + size] for start in range(0, len(outputs), size)]
