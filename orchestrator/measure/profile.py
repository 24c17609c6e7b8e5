"""One lease of a profile, in a process of its own."""

import random
from collections.abc import Sequence

from orch_worker.host.child import Link
from orch_worker.protocol import FaultError
from orchestrator.measure.benchmark import SPARE_S, upload
from orchestrator.measure.compatibility import require_fit, require_threads
from orchestrator.measure.kernels import GPU_METHODS, peak_rates, require_ours, time_kernels
from orchestrator.measure.remote import Remote, connect
from orchestrator.measure.values import (
    WORKER_FAULTS,
    Grant,
    Leased,
    PeakProbe,
    ProfileSamples,
    ReadyProfile,
    Step,
)
from orchestrator.stats import MIN_ROUNDS
from orchestrator.values import threads_of

_PROBE_S = 0.1


def profile(
    link: Link,
    grant: Grant,
    holder: str,
    subjects: Sequence[ReadyProfile],
    probe: PeakProbe | None,
    seconds: float,
    timeout_s: float,
) -> ProfileSamples:
    """Interleave the rounds of `subjects`, each of which samples for `seconds` in all."""
    remote = connect(grant, holder, len(subjects) * (MIN_ROUNDS * timeout_s + SPARE_S))
    link.tell(Leased())
    taken = ProfileSamples(remote.info, [[] for _ in subjects])
    if "gpu" in remote.info.hardware and remote.fresh_processes:
        taken.disturbance = remote.disturbance()
    for number in range(1, MIN_ROUNDS + 1):
        for place in random.sample(range(len(subjects)), len(subjects)):
            if place in taken.faults:
                continue
            subject, rounds = subjects[place], taken.rounds[place]
            try:
                if not rounds:
                    _hand_over(link, remote, place, subject)
                link.tell(Step(place, "rounds", f"{number} of {MIN_ROUNDS}", len(GPU_METHODS) * timeout_s))
                methods = [each.method for each in rounds[:1]]  # the first round settles it
                files, precision = (subject.library, subject.feed), subject.cell.workload.precision
                limits, threads = (seconds / MIN_ROUNDS, timeout_s), threads_of(subject.cell)
                rounds.append(time_kernels(remote, *files, precision, *limits, methods, threads))
            except FaultError as fault:
                if fault.code in WORKER_FAULTS:
                    raise
                taken.faults[place] = fault
        if probe:
            counts = {threads_of(each.cell) for at, each in enumerate(subjects) if at not in taken.faults}
            for count in counts:
                rates = peak_rates(remote, probe, count, min(_PROBE_S, seconds))
                taken.peaks.setdefault(count, []).extend(rates)
    return taken


def _hand_over(link: Link, remote: Remote, place: int, subject: ReadyProfile) -> None:
    require_ours(remote)
    require_fit(remote.info, "tvm", subject.artifact.target, False, subject.cell.workload.precision)
    if threads := threads_of(subject.cell):
        require_threads(remote.info, threads, False)
    for blob in (subject.library, subject.feed):
        upload(link, remote, place, blob)
