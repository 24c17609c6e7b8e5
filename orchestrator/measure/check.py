"""Whether a run's outputs agree with the reference."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orch_worker.sampling import Array
from orchestrator.measure import ties
from orchestrator.measure.tables import column_axes, columns_of, tables
from orchestrator.text import listed
from orchestrator.values import Check

# An element may be off by this share of its own size plus its tensor's root mean square.
# In fp16, PyTorch and ONNX Runtime are themselves off by 0.02 on resnet50. bf16 has three bits fewer.
TOLERANCE = {"fp32": 1e-3, "fp16": 4e-2, "bf16": 0.25, "tf32": 2e-2, "int8": 1e-3}
# Errors must also be small beside the tensor's variation, or a constant would pass for 1000 ± 0.1.
_MAX_NOISE_TO_SIGNAL = 0.2
_DROWNED = 0.5  # a mean error of this share of the variation could hide nearly any fault
_LARGEST_MARGIN = 2.5  # on the largest move that rounding was seen to make
# A mask's values are at least this large, and this many times the largest ordinary one.
_SENTINEL, _SENTINEL_GAP = 1e8, 1e4
_MAX_SENTINELS = 8
IN_A_LAYER = ", given the device's inputs to its layer"  # ends the reason of a failure there
_FAILURE = re.compile(r'(?:output (\d+)|tensor ("(?:[^"\\]|\\.)*")) (.*)')
_LEAST_SHARE = 1e-3  # of a table's scale for its small columns, which may be what is left of a difference


@dataclass(frozen=True)
class Rounding:
    """How far rounding alone moves the values of one output."""

    largest: float = 0.0
    mean: float = 0.0
    by_axis: Sequence[Sequence[float]] = ()  # for a table's last axes, the largest move at each index

    def in_steps_of(self, step: float) -> "Rounding":
        """For a quantized output: a value here and there may be one step off, even if none was seen to be."""
        by_axis = [[max(each, step / 2) for each in moves] for moves in self.by_axis]
        return Rounding(max(self.largest, step / 2), max(self.mean, step / 20), tuple(by_axis))


@dataclass(frozen=True)
class Bounds:
    """An element may be off by `absolute` plus `relative` times its size, and the mean by `mean_error`."""

    absolute: float = 0.0
    relative: float = 0.0
    mean_error: float | None = None
    ranked: bool = False  # a TopK or a suppression orders its rows, so those with near-tied scores may swap
    axis: int = 0
    columns: tuple[tuple[float, float], ...] = ()  # a tighter (absolute, relative) for each index on `axis`

    def at_each(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The absolute and the relative bound of each element."""
        pairs = np.array(self.columns or [(self.absolute, self.relative)]).T
        sizes = [-1 if axis == self.axis else 1 for axis in range(len(shape))]
        absolute, relative = (np.broadcast_to(each.reshape(sizes), shape) for each in pairs)
        return absolute, relative


def rounding_of(samples: Sequence[Array]) -> Rounding:
    """The differences between runs of one output that were nudged apart. Unequal shapes tell nothing."""
    pairs = [(a, b) for a, b in itertools.combinations(samples, 2) if a.shape == b.shape]
    largest, means, by_axis = 0.0, list[float](), list[list[Array]]()
    for a, b in pairs:
        with np.errstate(invalid="ignore"):
            gaps = np.abs(a.astype(np.float64) - b)
        if (finite := gaps[np.isfinite(gaps)]).size:
            largest, means = max(largest, float(finite.max())), [*means, finite.mean()]
            by_axis += [[table.max(1) for _, table in tables(gaps)]] if a.shape == samples[0].shape else []
    if not largest:
        return Rounding()
    moves = (np.max(each, 0).tolist() for each in zip(*by_axis, strict=True))
    return Rounding(largest, float(np.mean(means)), tuple(moves))


def bounds_of(
    expected: Array, tolerance: float, rounding: Rounding | None = None, ranked: bool = False
) -> Bounds:
    """The bounds on one output. Integers are exact, unless rounding moves them."""
    values, rounding = expected[np.isfinite(expected)].astype(np.float64), rounding or Rounding()
    if not values.size:
        return Bounds(ranked=ranked)
    tolerance *= expected.dtype.kind == "f"
    scale, spread = scale_of(values), float(values.std())
    varies = tolerance and _varies(values, tolerance)
    mean_error = _MAX_NOISE_TO_SIGNAL * spread if varies else None
    if rounding.largest:
        plain = tolerance * (scale + float(np.abs(values).mean()))
        margin = 1.5 + 4 / math.sqrt(values.size)  # the mean of a few errors is itself uncertain
        mean_error = min(plain, mean_error or plain) + margin * rounding.mean
    bounds = Bounds(tolerance * scale + _LARGEST_MARGIN * rounding.largest, tolerance, mean_error, ranked)
    if not (tolerance and (columns := columns_of(expected, ranked))):
        return bounds
    scores, whole = columns.scores, columns.whole
    limits = np.tile([tolerance * scale, tolerance], (len(scores), 1))
    if scores.any():
        limits[scores, 0] = tolerance * max(
            np.sqrt(np.mean(columns.sizes[scores] ** 2)), _LEAST_SHARE * scale
        )
    under_half = np.c_[np.full(len(limits), 0.25), 0.2 / (columns.tops + 1)]
    limits[whole] = np.minimum(limits, under_half)[whole]
    moves = dict(zip(column_axes(expected), rounding.by_axis, strict=False)).get(columns.axis, ())
    limits[:, 0] += _LARGEST_MARGIN * np.array(moves if len(moves) == len(limits) else rounding.largest)
    limits = np.minimum(limits, (bounds.absolute, tolerance))
    return replace(bounds, axis=columns.axis, columns=tuple(map(tuple, limits.tolist())))


def plain_bounds(
    expected: Sequence[Array], tolerance: float, ranked: Sequence[bool] = ()
) -> tuple[Bounds, ...]:
    """The bounds on each output, with no allowance for the model's own rounding."""
    pairs = zip(expected, itertools.chain(ranked, itertools.repeat(False)), strict=False)
    return tuple(bounds_of(each, tolerance, ranked=ranks) for each, ranks in pairs)


def check_outputs(
    actual: Sequence[Array],
    expected: Sequence[Array],
    precision: str,
    reference: str,
    bounds: Sequence[Bounds] = (),
) -> Check:
    """With no `bounds`, those are the precision's own."""
    if len(actual) != len(expected):
        reason = f"there are {len(actual)} outputs, and the reference has {len(expected)}"
        return Check("failed", reference=reference, reason=reason)
    bounds = bounds or plain_bounds(expected, TOLERANCE[precision])
    check = _check_all(actual, expected, reference, bounds)
    if check.status == "failed" and (found := ties.aligned(actual, expected, _limits(bounds, expected))):
        check = _check_all(found.outputs, expected, reference, bounds)
        if found.unmatched and not check.reason:
            return replace(check, reason=f"rounding may have picked {found.unmatched} of the rows otherwise")
    return check


def in_one_order(samples: Sequence[Sequence[Array]], ranked: Sequence[bool]) -> list[Sequence[Array]]:
    """Runs of a nudged graph with their rows as in the first, so that a swap does not count as rounding."""
    limits = _limits(plain_bounds(samples[0], TOLERANCE["fp16"], ranked), samples[0])
    return [found.outputs if (found := ties.aligned(each, samples[0], limits)) else each for each in samples]


def _limits(bounds: Sequence[Bounds], expected: Sequence[Array]) -> ties.Limits:
    return [b.at_each(each.shape) if b.ranked else None for b, each in zip(bounds, expected, strict=True)]


def _check_all(
    actual: Sequence[Array], expected: Sequence[Array], reference: str, bounds: Sequence[Bounds]
) -> Check:
    results = [_check_one(*each) for each in zip(actual, expected, bounds, strict=True)]
    for index, result in enumerate(results):
        if result.status == "failed":
            return Check(
                "failed", result.max_abs_error, result.tolerance, reference, f"output {index} {result.reason}"
            )
    if any(np.isnan(array).any() for array in expected):
        return Check("skipped", reference=reference, reason="the reference outputs hold NaN")
    if not any(array[np.isfinite(array)].any() for array in expected):
        return Check("skipped", reference=reference, reason="the reference outputs are all zero")
    drowned = [index for index, result in enumerate(results) if result.status == "skipped"]
    if len(drowned) == len(results):
        reason = "rounding alone moves the outputs about as much as they vary"
        return Check("skipped", reference=reference, reason=reason)
    worst = max(results, key=lambda result: result.max_abs_error or 0.0)
    but = f"rounding alone moves output {listed(map(str, drowned))} about as much as it varies"
    return Check("passed", worst.max_abs_error, worst.tolerance, reference, but if drowned else None)


def failure_of(check: Check) -> tuple[int | str, str] | None:
    """The place of the output that failed a check, or the name of the tensor, and how it failed."""
    found = _FAILURE.fullmatch(check.reason or "") if check.status == "failed" else None
    return found and (json.loads(found[1] or found[2]), found[3])


def in_layer(check: Check, subject: int | str) -> Check | None:
    """A failed check of one array, as that of an output or a tensor in the check of layers. Else None."""
    kind, failure = "output" if isinstance(subject, int) else "tensor", failure_of(check)
    return failure and replace(check, reason=f"{kind} {json.dumps(subject)} {failure[1]}{IN_A_LAYER}")


def _check_one(actual: Array, expected: Array, bounds: Bounds) -> Check:
    if actual.shape != expected.shape:
        return Check("failed", reason=f"has shape {actual.shape}, and the reference {expected.shape}")
    if expected.dtype.kind != "f" and not bounds.absolute:
        error = float(np.abs(actual.astype(np.float64) - expected).max(initial=0))
        if differing := int((actual != expected).sum()):
            error_if_any = error if np.isfinite(error) else None
            return Check(
                "failed", error_if_any, 0.0, reason=f"differs in {differing} of {expected.size} values"
            )
        return Check("passed", 0.0, 0.0)
    finite = np.isfinite(expected)
    if not (np.isfinite(actual[finite]).all() and np.array_equal(actual[~finite], expected[~finite], True)):
        return Check("failed", reason="and the reference have NaN or infinity in different places")
    if not finite.any():
        return Check("passed", 0.0, 0.0)
    absolute, relative = (each[finite] for each in bounds.at_each(expected.shape))
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    errors, allowed = np.abs(actual - expected), absolute + relative * np.abs(expected)
    if (errors > allowed).any():
        worst = int(np.argmax(errors - allowed))
        reason = f"is off by {errors[worst]:.3g} where {allowed[worst]:.3g} is allowed"
        return Check("failed", float(errors.max()), float(allowed[worst]), reason=reason)
    largest, limit = float(errors.max()), float(allowed[np.argmax(errors)])
    if bounds.mean_error is None:
        return Check("passed", largest, limit)
    if errors.mean() > bounds.mean_error:
        reason = f"is off by {errors.mean():.3g} on average, where {bounds.mean_error:.3g} is allowed"
        return Check("failed", largest, limit, reason=reason)
    signal = expected.std() if _varies(expected, bounds.relative) else scale_of(expected)
    return Check("skipped" if bounds.mean_error > _DROWNED * signal else "passed", largest, limit)


def _varies(values: Array, tolerance: float) -> bool:
    """Whether the values differ enough to be judged by their variation, and not only by their size."""
    return values.size > 2 and float(values.std()) > tolerance / 100 * scale_of(values)


def scale_of(values: Array) -> float:
    """The root mean square, leaving out sentinels such as a mask's -1e9, which would excuse any error."""
    return float(np.sqrt(np.mean(np.square(values[is_ordinary(values)]))))


def is_ordinary(values: Array) -> Array:
    """Which of some finite values are no sentinels."""
    sizes = np.abs(values)
    steps = np.concatenate([[sizes[sizes < _SENTINEL].max(initial=0)], np.unique(sizes[sizes >= _SENTINEL])])
    below_gaps = steps[:-1][(steps[:-1] > 0) & (steps[1:] >= _SENTINEL_GAP * steps[:-1])]
    # A mask has one value or a few, so a crowd of different ones above a gap is the tensor itself.
    limits = [limit for limit in below_gaps if (steps > limit).sum() <= _MAX_SENTINELS]
    return np.asarray(sizes <= (limits[0] if limits else np.inf))
