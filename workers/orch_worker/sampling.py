"""The measuring function: the same steps for every runtime and every kind of worker."""

import hashlib
import io
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from orch_worker.protocol import RoundReply

Array = npt.NDArray[Any]

SHORTEST_SAMPLE_S = 10e-6  # below this, reading the clock is a visible part of the time
MAX_SAMPLES = 2000
_SLOW_CALL_S = 1.0  # a call this long is its own warm-up, and one sample of it is worth a round
_PHASE_REPEATS = 5


class Loaded(Protocol):
    """A model on its device, with its weights and inputs. Each call returns once the device is idle."""

    def copy_in(self) -> None: ...
    def run(self) -> None: ...
    def copy_out(self) -> list[Array]: ...
    def time(self, number: int, repeat: int) -> Sequence[float]:
        """`repeat` samples, each the mean seconds of `number` calls."""


def plan(call_s: float, sample_s: float) -> tuple[int, int]:
    """The calls in each sample, and the samples, that fill `sample_s`."""
    call_s = max(call_s, 1e-8)
    number = math.ceil(SHORTEST_SAMPLE_S / call_s)
    fewest = 1 if call_s >= _SLOW_CALL_S else 3
    return number, min(MAX_SAMPLES, max(fewest, round(sample_s / (call_s * number))))


def measure(load: Callable[[], Loaded], sample_s: float) -> tuple[RoundReply, list[Array]]:
    """Load, run once, warm up for half of `sample_s`, sample, and then time the copies."""
    start = time.perf_counter()
    model = load()
    load_s = time.perf_counter() - start
    first_s = time_calls(model.run, 1, 1)[0]
    call_s = first_s if first_s >= _SLOW_CALL_S else _warm_up(model, first_s, sample_s / 2)
    number, repeat = plan(call_s, sample_s)
    samples = model.time(number, repeat)
    outputs = model.copy_out()  # of the last timed call, so that the check vouches for what was timed
    phases = {"load": load_s, "first_run": first_s, **_copies(model, call_s, sample_s / 4)}
    inference_s = time.perf_counter() - start - load_s
    reply = RoundReply(
        samples_ms=[seconds * 1000 for seconds in samples],
        calls_per_sample=number,
        phases_ms={name: seconds * 1000 for name, seconds in phases.items()},
        outputs_digest=_digest(outputs),
        telemetry={"inference_seconds": inference_s},
    )
    return reply, outputs


def time_calls(call: Callable[[], object], number: int, repeat: int) -> list[float]:
    samples = []
    for _ in range(repeat):
        start = time.perf_counter()
        for _ in range(number):
            call()
        samples.append((time.perf_counter() - start) / number)
    return samples


def pack(arrays: Sequence[Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def unpack(source: Path | bytes) -> list[Array]:
    with np.load(io.BytesIO(source) if isinstance(source, bytes) else source) as archive:
        return [archive[f"arr_{index}"] for index in range(len(archive.files))]


def _warm_up(model: Loaded, call_s: float, seconds: float) -> float:
    """Run for `seconds`, and return what a call takes by then."""
    end = time.perf_counter() + seconds
    while True:
        call_s = statistics.median(
            model.time(1, max(1, min(MAX_SAMPLES, int(seconds / 4 / max(call_s, 1e-8)))))
        )
        if time.perf_counter() >= end:
            return call_s


def _copies(model: Loaded, call_s: float, seconds: float) -> dict[str, float]:
    laps = []
    for _ in range(max(1, min(_PHASE_REPEATS, int(seconds / max(call_s, 1e-8))))):
        copy_in, run, copy_out = (
            time_calls(step, 1, 1)[0] for step in (model.copy_in, model.run, model.copy_out)
        )
        laps.append({"copy_in": copy_in, "copy_out": copy_out, "end_to_end": copy_in + run + copy_out})
    return {name: statistics.median(lap[name] for lap in laps) for name in laps[0]}


def _digest(arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
