"""The controller of a detached job. `background` starts it."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from dataclasses import replace

from orch_worker.host.cache import Cache
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import Session
from orchestrator.errors import OrchError
from orchestrator.home import log_file
from orchestrator.jobs.background import TAKEN
from orchestrator.jobs.job import controller
from orchestrator.text import visible
from orchestrator.values import Blob, Progress, WorkloadFiles


class _Log:
    """A line for each new stage of a build or a run, and for each change in the queue."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[str, str]] = {}
        self._turn = threading.Lock()

    def __call__(self, progress: Progress) -> None:
        now = progress.stage, progress.detail if progress.stage in ("queue", "done") else ""
        with self._turn:
            if self._last.get(progress.subject) != now:
                self._last[progress.subject] = now
                self.say(f"{now[0]:<6} {progress.subject}" + (f": {now[1]}" if now[1] else ""))

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a log that cannot grow must not end the job
            print(time.strftime("%Y-%m-%d %H:%M:%S"), visible(text), file=sys.stderr, flush=True)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    answer = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    try:
        config, db, job = pickle.load(sys.stdin.buffer)
    except EOFError:  # the command ended before it had a job
        return
    log = _Log()
    try:
        with Session.open(job.request, config, db, log) as session:
            store, carry_out = session.store, controller(session, detach=False)
            job = replace(job, workloads=[_held(each, session.cache) for each in job.workloads])
            with log_file(f"job-{job.claim.job}").open("ab") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
            store.sign(job.claim)
            with contextlib.suppress(BrokenPipeError), answer:
                answer.write(TAKEN)
            carry_out(job)
            log.say(f"job {job.claim.job}: {store.job(job.claim.job).status}")
    except KeyboardInterrupt:
        log.say(f"job {job.claim.job}: cancelled")
    except OrchError as error:
        log.say(f"error: {error}")
        if not answer.closed:
            answer.write(str(error).encode(errors="replace"))


def _held(prepared: Prepared, cache: Cache) -> Prepared:
    """The same files, kept in the cache for this process and not for the command that prepared them."""

    def held(blob: Blob) -> Blob:
        return replace(blob, path=cache.adopt(blob.path, blob.sha256), parts=tuple(map(held, blob.parts)))

    files = WorkloadFiles(held(prepared.files.graph), held(prepared.files.feed))
    if (prebuilt := prepared.prebuilt) and prebuilt.expected:
        prepared = replace(prepared, prebuilt=replace(prebuilt, expected=held(prebuilt.expected)))
    source, samples = prepared.source, prepared.samples
    return replace(
        prepared,
        files=files,
        reference_graph=held(prepared.reference_graph),
        source=source
        and replace(source, skeleton=held(Blob.of(source.skeleton)).path, weights=held(source.weights)),
        original=prepared.original and _held(prepared.original, cache),
        samples=samples and replace(samples, file=held(samples.file)),
    )


if __name__ == "__main__":
    main()
