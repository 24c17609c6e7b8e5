"""One inference after another, on inputs that stay on the device."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from orch_worker import sampling
from orch_worker.protocol import RoundReply, RoundRequest
from orch_worker.sampling import Array, Setting, Turns, Watcher


def measure(
    runtime: ModuleType,
    model: Path,
    inputs: Sequence[Array],
    setting: Setting,
    request: RoundRequest,
    watching: Watcher,
    turns: Turns | None,
) -> tuple[RoundReply, list[Array]]:
    one_thread = setting.threads == 1 and not (setting.gpu or setting.gpu_api)
    return sampling.measure(
        lambda: runtime.load(model, inputs, setting), request, watching, turns, one_thread
    )
