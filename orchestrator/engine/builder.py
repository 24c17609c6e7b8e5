"""Artifacts and reference outputs: from the cache, or made once however many runs need them."""

import dataclasses
import json
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import psutil

from orch_worker.host import cores
from orch_worker.host.cache import Cache, DamagedError, tells_of_full_disk
from orch_worker.host.child import Child, ChildDiedError, ChildError
from orch_worker.host.locks import LockError
from orch_worker.protocol import FaultError
from orchestrator.compiler.key import artifact_key
from orchestrator.compiler.records import UNTUNED, Tuning
from orchestrator.compiler.taps import Tap
from orchestrator.compiler.target import targets
from orchestrator.engine import entries, libraries, peak, references
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.processes import Processes
from orchestrator.errors import BuildError
from orchestrator.home import home, log_file
from orchestrator.measure.fidelity import Yardstick
from orchestrator.measure.values import PeakProbe, Reference
from orchestrator.text import workload_label
from orchestrator.values import Artifact, Blob, Check, Kernel, Progress, Reporter, Target

T = TypeVar("T")

_MEMORY_PER_BUILD = 3 * 10**9


class Builder:
    def __init__(self, cache: Cache, processes: Processes, report: Reporter, queue_timeout_s: float) -> None:
        self._queue_timeout_s = queue_timeout_s
        self._cache, self._processes, self._report = cache, processes, report
        width = min(len(cores.physical()), psutil.virtual_memory().available // _MEMORY_PER_BUILD)
        self._pool = ThreadPoolExecutor(max(1, width))
        self._futures: dict[Hashable, Future[Any]] = {}
        self._turn = threading.Lock()

    def artifact(
        self,
        prepared: Prepared,
        target: Target,
        schedule: str,
        tuning: Tuning = UNTUNED,
        *,
        apart: bool = False,
    ) -> Future[tuple[Artifact, Blob]]:
        """Start getting an artifact, from the cache or a build. Only the schedule `auto` takes `tuning`.

        With `apart`, large weights are files of their own, which only our workers can map.
        """
        if prebuilt := prepared.prebuilt:
            return self._once((prebuilt, target), lambda: (prebuilt.for_device(target), prepared.files.graph))
        tuning = tuning if schedule == "auto" else UNTUNED
        return self._once(
            (_key(prepared, target, schedule, tuning), apart),
            lambda: self._obtain(prepared, target, schedule, tuning, apart),
        )

    def reference(self, prepared: Prepared) -> Future[Reference]:
        if prepared.prebuilt:
            return self._once(prepared.prebuilt, prepared.prebuilt.reference)
        return self._once(
            references.name_of(prepared),
            lambda: references.obtain(prepared, self._cache, self._processes, self._result),
        )

    def reference_with_rounding(self, prepared: Prepared) -> Future[Reference]:
        """Like `reference`, with bounds that fit the model. That takes three to eight more runs of it."""
        plain = self.reference(prepared)
        return self._once(
            ("rounding", prepared.workload),
            lambda: references.allowing_for_rounding(
                plain.result(), prepared, self._cache, self._processes, self._result
            ),
        )

    def taps(self, prepared: Prepared, artifact: Artifact) -> Future[list[Tap]]:
        return self._once(
            ("taps", artifact.key),
            lambda: references.taps(prepared, artifact, self._cache, self._processes, self._result),
        )

    def layer_mismatch(self, prepared: Prepared, taps: Sequence[Tap], results: Path) -> Future[Check | None]:
        given = prepared, taps, results, self._cache, self._processes, self._result
        return self._once(results, lambda: references.layer_mismatch(*given))

    def yardstick(self, prepared: Prepared) -> Future[Yardstick]:
        """What gives a workload's runs their fidelity and accuracy."""
        original, samples = prepared.original, prepared.samples
        on_feed = original and self.reference(original)

        def make() -> Yardstick:
            if not (original and on_feed and (outputs := on_feed.result().outputs)):
                return Yardstick(samples=samples if samples and samples.classes else None)
            on_samples = references.on_samples(original, self._cache, self._processes, self._result)
            return Yardstick(outputs, samples, on_samples, on_feed.result().ranked)

        return self._once(("yardstick", prepared.workload), make)

    def program(self, prepared: Prepared) -> Future[Blob | str]:
        return self._once(
            prepared.workload,
            lambda: references.program(prepared, self._cache, self._processes, self._result),
        )

    def peak_probe(self, target: Target) -> Future[PeakProbe | None]:
        return self._once(
            ("peak", target),
            lambda: peak.probe_for(target, self._cache, self._processes, self._queue_timeout_s),
        )

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _once(self, key: Hashable, make: Callable[[], T]) -> Future[T]:
        with self._turn:
            if key not in self._futures:
                self._futures[key] = self._pool.submit(self._blaming_this_machine, make)
            return self._futures[key]

    def _blaming_this_machine(self, make: Callable[[], T]) -> T:
        """Call `make`. A failure that is not the model's becomes a fault that a resume may cure."""
        try:
            return make()
        except (LockError, DamagedError) as error:
            raise FaultError("controller", str(error)) from error
        except (OSError, BuildError) as error:
            self._blame_files(error)
            raise

    def _blame_files(self, error: Exception) -> None:
        if damage := self._cache.damage():
            raise FaultError("controller", damage) from error
        if tells_of_full_disk(str(error)):
            raise FaultError("controller", f"the disk of {home()} is full; free some space") from error

    def _result(self, child: Child, started: Progress) -> Any:
        """Wait for a child's result. The child first waits for a core that no measurement holds."""
        give_up = time.monotonic() + self._queue_timeout_s
        while not child.events(1):
            self._report(Progress(started.subject, "queue", "every core here is in use"))
            if time.monotonic() > give_up:
                message = f"no core here was free within {self._queue_timeout_s:g} s; raise --queue-timeout"
                raise FaultError("queue_timeout", message)
        self._report(started)
        try:
            return child.result()
        except ChildError as error:
            if isinstance(error, ChildDiedError) and error.signal_name == "SIGKILL":
                raise FaultError("controller", f"{started.subject}: {error}; free some memory") from error
            self._blame_files(error)
            raise

    def _obtain(
        self, prepared: Prepared, target: Target, schedule: str, tuning: Tuning, apart: bool
    ) -> tuple[Artifact, Blob]:
        """Get an artifact from the cache, or build it.

        Only the choices for the model's own kernels count in its key, and a build tells which those are. So
        each build leaves its kernels' keys in the cache, under a name that no choice affects.
        """
        tuning = tuning.of_model(prepared.plan_key)
        outline = _key(prepared, target, schedule, tuning.of_kernels(())) + ".kernels.json"
        try:
            tuning = tuning.of_kernels(json.loads(self._cache.path(outline).read_text()))
        except FileNotFoundError:
            pass
        else:
            if found := self._cached(_key(prepared, target, schedule, tuning), target, apart):
                return found
        try:
            artifact, library = self._build(prepared, target, schedule, tuning, apart)
        except BuildError as error:
            # In this thread, since the pool may have no other left.
            references.explain_failed_build(error, prepared, self._cache, self._processes, self._result)
            raise
        with self._cache.write(outline) as draft:
            draft.write_text(json.dumps([kernel.key for kernel in artifact.kernels]))
        return artifact, library

    def _cached(self, key: str, target: Target, apart: bool) -> tuple[Artifact, Blob] | None:
        """An artifact from the cache. None if it is missing, or no longer what its manifest says."""
        try:
            manifest = json.loads(self._cache.path(_manifest(key, apart)).read_text())
            library = libraries.find(self._cache, manifest["sha256"])
            kernels = tuple(
                Kernel(**{**each, "operators": tuple(each["operators"])}) for each in manifest["kernels"]
            )
        except FileNotFoundError:
            return None
        if library is None:
            return None
        return Artifact(
            key, library.sha256, library.total_size, target, kernels, manifest["seconds"], True
        ), library

    def _build(
        self, prepared: Prepared, target: Target, schedule: str, tuning: Tuning, apart: bool
    ) -> tuple[Artifact, Blob]:
        subject = f"{workload_label(prepared.workload)} for {targets.describe(target)}"
        subject += "" if schedule == "auto" else f" ({schedule})"
        self._report(Progress(subject, "build"))
        with tempfile.TemporaryDirectory(dir=self._cache.scratch) as folder:
            out = Path(folder, "artifact.so")
            try:
                arguments = (prepared.files.graph.path, target, schedule, out, prepared.workload.precision)
                with self._processes.parent("build").start(entries.BUILD, *arguments, tuning, apart) as child:
                    kernels, parts, seconds = self._result(child, Progress(subject, "build"))
            except ChildError as error:
                advice = f"see {log_file()}, or try --schedule stock"
                raise BuildError(f"the build failed: {error}; {advice}") from error
            finally:
                self._report(Progress(subject, "done"))
            library = libraries.keep(self._cache, Blob.of(out), parts)
        key = _key(prepared, target, schedule, tuning.of_kernels(kernel.key for kernel in kernels))
        manifest = {
            "sha256": library.sha256,
            "seconds": seconds,
            "kernels": [dataclasses.asdict(k) for k in kernels],
        }
        for form in (apart,) if parts or not apart else (True, False):  # with no parts, it serves as both
            with self._cache.write(_manifest(key, form)) as draft:
                draft.write_text(json.dumps(manifest))
        return Artifact(key, library.sha256, library.total_size, target, kernels, seconds, False), library


def _manifest(key: str, apart: bool) -> str:
    return f"{key}.apart.json" if apart else f"{key}.json"


def _key(prepared: Prepared, target: Target, schedule: str, tuning: Tuning) -> str:
    return artifact_key(prepared.files.graph, prepared.workload.precision, target, schedule, tuning)
