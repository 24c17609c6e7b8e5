"""A language model reads a prompt, and then makes tokens one at a time. A sample is one whole generation.

Each token's logits come to the host, where the likeliest is picked. The next step is then given the feed's
token in its place, so that every runtime does the same work and a near-tie cannot part it from the reference.
"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from orch_worker import sampling
from orch_worker.decoders import Decoder
from orch_worker.protocol import RoundReply, RoundRequest
from orch_worker.sampling import Array, Setting, Turns, Watcher


class Generation(sampling.HostTimed):
    def __init__(self, decoder: Decoder, prompt: Array, new_tokens: Array) -> None:
        self._decoder, length = decoder, prompt.shape[1]
        steps = (np.ascontiguousarray(column[:, None]) for column in new_tokens.T[:-1])
        self._calls = [(prompt, 0), *((tokens, at) for at, tokens in enumerate(steps, length))]
        self._logits = np.empty(0, np.float32)
        self.laps: list[tuple[float, float]] = []  # of each run: seconds to the first token, and to the last

    def run(self, tokens: int | None = None) -> Any:
        """Generate, and return the logits as (batch, tokens, words)."""
        times = [time.perf_counter()]
        for number, call in enumerate(self._calls[:tokens]):
            logits = self._decoder.forward(*call)
            logits.argmax(-1)
            if not self._logits.size:
                self._logits = np.empty((len(logits), len(self._calls), logits.shape[-1]), np.float32)
            self._logits[:, number] = logits
            times.append(time.perf_counter())
        self.laps.append((times[1] - times[0], times[-1] - times[0]))
        return self._logits


def measure(
    runtime: ModuleType,
    model: Path,
    inputs: Sequence[Array],
    setting: Setting,
    request: RoundRequest,
    watching: Watcher,
    turns: Turns | None,
) -> tuple[RoundReply, list[Array]]:
    start = time.perf_counter()
    decoder = runtime.load_decoder(model, inputs, setting)
    loaded, generation = time.perf_counter(), Generation(decoder, *inputs)
    outputs, steps = [generation.run()], inputs[1].shape[1] - 1
    first_s = generation.laps[0][1]
    laps, count = [], max(1, min(sampling.MAX_SAMPLES, round(request.sample_s / first_s)))
    with watching("samples"):
        for _ in turns(count) if turns else range(count):
            if turns:  # win back the caches, and wake the threads
                generation.run(2)
            outputs = [generation.run()]
            laps.append(generation.laps[-1])
    telemetry = {
        **decoder.facts,
        "first_token_ms": statistics.median(1000 * first for first, _ in laps),
        "next_token_ms": statistics.median(1000 * (last - first) / steps for first, last in laps),
    }
    if request.steady_s:
        with watching("steady"):
            telemetry |= sampling.steady(generation, laps[-1][1], request.steady_s)
    reply = RoundReply(
        samples_ms=[1000 * last for _, last in laps],
        calls_per_sample=1,
        phases_ms={"load": 1000 * (loaded - start), "first_run": 1000 * first_s},
        outputs_digest=sampling.digest(outputs),
        telemetry={**telemetry, "inference_seconds": time.perf_counter() - loaded},
        bursts=len(laps) if turns else 0,
    )
    return reply, outputs
