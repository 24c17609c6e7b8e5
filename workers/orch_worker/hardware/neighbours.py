"""Work on a worker's cores or card that is not its own."""

import time
from collections.abc import Sequence

import psutil

from orch_worker.hardware import gpu
from orch_worker.host import cores

_IDLE_SHARE = 0.10
_LOOK_S = 0.5
_CLOCK_TICK_S = 0.01  # the system counts a core's time in these, so a short round may be a whole tick off


class Neighbours:
    """How much of our cores' time has gone to other processes, or to other guests of the hypervisor.

    A core's other hyper-threads count too, since they share its arithmetic units.
    """

    def __init__(self, cpus: Sequence[int]) -> None:
        self.cpus = cpus if cores.CAN_PIN else cores.usable()
        self._watched = {sibling for cpu in self.cpus for sibling in cores.siblings(cpu)}
        self._start, self._before = time.monotonic(), self._others_seconds()

    def share(self, children_s: float = 0.0) -> float:
        """The share so far. `children_s` is the CPU time of other processes that count as ours."""
        available = (time.monotonic() - self._start) * len(self.cpus)
        taken = self._others_seconds() - self._before - children_s - _CLOCK_TICK_S * len(self.cpus)
        return round(min(1.0, max(0.0, taken / available)), 3)

    def _others_seconds(self) -> float:
        times = psutil.cpu_times(percpu=True)
        kinds = ("user", "nice", "system", "irq", "softirq", "steal")
        busy = sum(
            getattr(times[cpu], kind, 0) for cpu in self._watched if cpu < len(times) for kind in kinds
        )
        return float(busy - time.process_time())


def disturbance(cpus: Sequence[int], card: int | str | None) -> str | None:
    """What keeps the device from being idle, after a short look."""
    neighbours = Neighbours(cpus)
    time.sleep(_LOOK_S)
    if card is None:
        return "other work is using the cores" if neighbours.share() > _IDLE_SHARE else None
    reading = gpu.Card(card).read()
    busy = reading.processes or (reading.utilization or 0) > _IDLE_SHARE
    return "another process is using the GPU" if busy else None
