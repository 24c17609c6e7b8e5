"""Whether a run's outputs agree with the reference."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orch_worker.sampling import Array
from orchestrator.measure import ties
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


@dataclass(frozen=True)
class Rounding:
    """How far rounding alone moves the values of one output."""

    largest: float = 0.0
    mean: float = 0.0

    def in_steps_of(self, step: float) -> "Rounding":
        """For a quantized output: a value here and there may be one step off, even if none was seen to be."""
        return Rounding(max(self.largest, step / 2), max(self.mean, step / 20))


@dataclass(frozen=True)
class Bounds:
    """An element may be off by `absolute` plus `relative` times its size, and the mean by `mean_error`."""

    absolute: float = 0.0
    relative: float = 0.0
    mean_error: float | None = None
    ranked: bool = False  # a TopK or a suppression orders its rows, so those with near-tied scores may swap


def rounding_of(samples: Sequence[Array]) -> Rounding:
    """The differences between runs of one output that were nudged apart. Unequal shapes tell nothing."""
    pairs = [(a, b) for a, b in itertools.combinations(samples, 2) if a.shape == b.shape]
    with np.errstate(invalid="ignore"):
        gaps = (np.abs(a.astype(np.float64) - b) for a, b in pairs)
        found = [(each.max(), each.mean()) for gap in gaps if (each := gap[np.isfinite(gap)]).size]
    return (
        Rounding(float(max(x for x, _ in found)), float(np.mean([x for _, x in found])))
        if found
        else Rounding()
    )


def bounds_of(expected: Array, tolerance: float, rounding: Rounding | None = None) -> Bounds:
    """The bounds on one output. Integers are exact, unless rounding moves them."""
    values = expected[np.isfinite(expected)].astype(np.float64)
    if not values.size:
        return Bounds()
    tolerance *= expected.dtype.kind == "f"
    scale, spread = scale_of(values), float(values.std())
    varies = tolerance and _varies(values, tolerance)
    if not (rounding and rounding.largest):
        return Bounds(tolerance * scale, tolerance, _MAX_NOISE_TO_SIGNAL * spread if varies else None)
    plain = tolerance * (scale + float(np.abs(values).mean()))
    margin = 1.5 + 4 / math.sqrt(values.size)  # the mean of a few errors is itself uncertain
    mean_error = min(plain, _MAX_NOISE_TO_SIGNAL * spread if varies else plain) + margin * rounding.mean
    return Bounds(tolerance * scale + _LARGEST_MARGIN * rounding.largest, tolerance, mean_error)


def plain_bounds(
    expected: Sequence[Array], tolerance: float, ranked: Sequence[bool] = ()
) -> tuple[Bounds, ...]:
    """The bounds on each output, with no allowance for the model's own rounding."""
    pairs = zip(expected, itertools.chain(ranked, itertools.repeat(False)), strict=False)
    return tuple(replace(bounds_of(each, tolerance), ranked=ranks) for each, ranks in pairs)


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
    if check.status == "failed" and (found := ties.aligned(actual, expected, _limits(bounds))):
        check = _check_all(found.outputs, expected, reference, bounds)
        if found.unmatched and not check.reason:
            return replace(check, reason=f"rounding may have picked {found.unmatched} of the rows otherwise")
    return check


def in_one_order(samples: Sequence[Sequence[Array]], ranked: Sequence[bool]) -> list[Sequence[Array]]:
    """Runs of a nudged graph with their rows as in the first, so that a swap does not count as rounding."""
    limits = _limits(plain_bounds(samples[0], TOLERANCE["fp16"], ranked))
    return [found.outputs if (found := ties.aligned(each, samples[0], limits)) else each for each in samples]


def _limits(bounds: Sequence[Bounds]) -> ties.Limits:
    return [(each.absolute, each.relative) if each.ranked else None for each in bounds]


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


def failure_of(check: Check) -> tuple[int, str] | None:
    """The place of the output that failed a check, and how it failed."""
    found = re.fullmatch(r"output (\d+) (.*)", check.reason or "") if check.status == "failed" else None
    return found and (int(found[1]), found[2])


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
    return _check_numbers(actual[finite].astype(np.float64), expected[finite].astype(np.float64), bounds)


def _check_numbers(actual: Array, expected: Array, bounds: Bounds) -> Check:
    errors = np.abs(actual - expected)
    allowed = bounds.absolute + bounds.relative * np.abs(expected)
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
