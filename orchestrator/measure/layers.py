"""Holds each layer of a quantized model to ONNX Runtime, on the device's own inputs to that layer.

In a deep int8 net, rounding moves the outputs by 4 to 9% of their deviation, but a layer by about one step.
This runs in a child process.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from orch_worker import sampling
from orch_worker.host.child import Link
from orch_worker.sampling import Array
from orchestrator.compiler.taps import Tap, calls_of
from orchestrator.measure.check import TOLERANCE, bounds_of, check_outputs, in_layer, rounding_of
from orchestrator.measure.reference import FEW_VALUES, started
from orchestrator.values import Check

_RUNS, _MORE_RUNS = 3, 9


def mismatch(
    link: Link, forced: Path, feed: Path, results: Path, taps: Sequence[Tap], steps: Mapping[int, float]
) -> Check | None:
    """The first tensor that differs by more than rounding within its layer explains.

    `results` is from `taps.read`. `steps` has the outputs to compare, with the step of each.
    """
    arrays, calls = sampling.unpack(results), calls_of(taps)
    buffers, outputs = dict(zip(calls, arrays, strict=False)), arrays[len(calls) :]
    tensors = [_viewed(buffers[tap.kernel, tap.call], tap) for tap in taps]
    run, inputs = started(link, forced), [*sampling.unpack(feed), *tensors]
    samples = list(zip(*(run(inputs) for _ in range(_RUNS)), strict=True))

    def compared(subject: int | str, actual: Array, place: int, step: float) -> Check | None:
        found = _mismatch(subject, actual, samples[place], step)
        if found and actual.size < FEW_VALUES:  # a lone tie may have rounded one way in all those runs
            more = [run(inputs)[place] for _ in range(_MORE_RUNS)]
            return _mismatch(subject, actual, [*samples[place], *more], step)
        return found

    for place, (tap, actual) in enumerate(zip(taps, tensors, strict=True), len(outputs)):
        if found := compared(tap.tensor, actual, place, 1.0):
            return found
    return next(filter(None, (compared(n, outputs[n], n, step) for n, step in steps.items())), None)


def _viewed(buffer: Array, tap: Tap) -> Array:
    strides = [stride * buffer.itemsize for stride in tap.access.strides]
    view = np.ndarray(tap.access.shape, buffer.dtype, buffer, tap.access.offset * buffer.itemsize, strides)
    return np.array(view, np.int16, order="C")


def _mismatch(subject: int | str, actual: Array, nudged: Sequence[Array], step: float) -> Check | None:
    a, b, c = nudged[:_RUNS]
    if any(each.shape != a.shape for each in nudged):
        return None
    expected = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))  # the median undoes most nudges
    bounds = bounds_of(expected, TOLERANCE["int8"], rounding_of(nudged).in_steps_of(step))
    if bounds.mean_error:  # among a few values, one that rounds the other way moves the mean
        bounds = replace(bounds, mean_error=bounds.mean_error + step / expected.size)
    return in_layer(check_outputs([actual], [expected], "int8", "", [bounds]), subject)
