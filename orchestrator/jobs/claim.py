"""A controller's hold on its job: showing that it lives, noticing a cancel, and recording the end."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from orchestrator.engine.prepared import Prepared
from orchestrator.errors import OrchError
from orchestrator.request import Request
from orchestrator.store import JobClaim, Store

_LOOK_EVERY_S = 1.0
_SIGN_EVERY_S = 30.0


@dataclass(frozen=True)
class QueuedJob:
    """A stored job, with all that it takes to measure its queued runs."""

    claim: JobClaim
    request: Request
    workloads: list[Prepared]


@contextlib.contextmanager
def holding(store: Store, claim: JobClaim, stop: Callable[[], None]) -> Iterator[None]:
    """End the job with the block. If someone else ends it first, call `stop`, and leave the block quietly."""
    over, taken = threading.Event(), threading.Event()

    def watch() -> None:
        signed = time.time()  # not the monotonic clock, which stands still while a laptop sleeps
        while not over.wait(_LOOK_EVERY_S):
            with contextlib.suppress(OrchError):  # the database may answer next time
                if not store.is_current(claim):
                    taken.set()
                    return stop()
                if abs(time.time() - signed) > _SIGN_EVERY_S:
                    store.sign(claim)
                    signed = time.time()

    watcher = threading.Thread(target=watch, daemon=True)
    with ending_on_error(store, claim):
        watcher.start()
        try:
            yield
        except Exception:
            if not taken.is_set():
                raise
        finally:
            over.set()
            watcher.join()
    store.finish_job(claim.job, "done", claim=claim)


@contextlib.contextmanager
def ending_on_error(store: Store, claim: JobClaim) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(Exception):  # the first error is the one to show
            if isinstance(error, Exception):
                why = f"by an error ({' '.join(str(error).split()) or type(error).__name__})"
                store.finish_job(claim.job, "interrupted", why=why, claim=claim)
            else:
                store.finish_job(claim.job, "cancelled", claim=claim)
        raise
