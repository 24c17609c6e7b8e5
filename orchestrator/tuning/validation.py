"""From candidates that look faster to records: a check of their outputs, and an A/B test inside the model."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from orch_worker import sampling
from orch_worker.protocol import FaultError
from orchestrator.compiler.records import Choice, Trial, Tuning
from orchestrator.engine import entries
from orchestrator.engine.prepared import Prepared
from orchestrator.errors import BuildError
from orchestrator.measure.check import TOLERANCE, check_outputs
from orchestrator.measure.values import KERNEL_FAULTS, CandidateBatch, Reference, Side, Sweep, TrialFailure
from orchestrator.tuning import ab_test
from orchestrator.tuning.builder import CandidateBuilder
from orchestrator.tuning.runner import Runner
from orchestrator.tuning.search import KernelSearch
from orchestrator.tuning.state import SearchState
from orchestrator.tuning.values import OutOfTimeError
from orchestrator.values import Artifact, Blob

_FINAL_PASSES = 3  # times as many as in a first batch
_BATCHES_PER_LEASE = 16

Changes = Mapping[str, Choice | None]  # by kernel; None is its default


@dataclass
class Validator:
    """Checks the leading candidates, and keeps those that win inside the model.

    One thread at a time may use it. Its methods raise OutOfTimeError past `until`.
    """

    prepared: Prepared
    tuning: Tuning  # of the present artifact
    state: SearchState
    build: Callable[[Tuning], Future[tuple[Artifact, Blob]]]
    reference: Future[Reference]
    with_rounding: Callable[[], Future[Reference]]
    candidates: CandidateBuilder
    compilers: Executor
    runner: Runner
    sweep: Sweep
    ab_test_s: float
    build_s: float  # a guess, until the first A/B test
    ab_tests: int = 0
    ratio: float = 1.0  # of the present model's time to its time at the start

    def run(self, until: float) -> None:
        with self.state.turn:
            finalists = {each: each.finalists() for each in self.state.searches.values() if each.in_doubt}
        self._finals(finalists, until)
        self.tuning = self._with(dict.fromkeys(self.state.revoke_unsound()))
        with self.state.turn:
            changes = {each.kernel.key: each.challenger(found) for each, found in finalists.items()}
            changes = {key: new for key, new in changes.items() if new != self.state.searches[key].present}
        self._challenge(changes, until)

    def _finals(self, finalists: Mapping[KernelSearch, list[Choice]], until: float) -> None:
        """Check the finalists and time them again, beside the present kernel. Some led only by luck."""

        def prepare(search: KernelSearch) -> CandidateBatch | None:
            subject, choices = search.space.subject, [*finalists[search], *filter(None, [search.present])]
            try:
                batch = self.candidates.batch(subject, choices, lambda: until)
                batch = self.candidates.with_weights(subject, batch, lambda: until)
            except BuildError as error:
                self.state.note(TrialFailure(str(error)))
                batch = None
            lost = [each for each in finalists[search] if not batch or each not in batch.candidates]
            self.state.note([Trial(subject.key, each, "failed") for each in lost])
            return batch

        sweep = dataclasses.replace(
            self.sweep,
            passes=self.sweep.passes * _FINAL_PASSES,
            tolerance=TOLERANCE[self.prepared.workload.precision],
        )
        searches = list(finalists)
        for start in range(0, len(searches), _BATCHES_PER_LEASE):
            batches = list(
                filter(None, self.compilers.map(prepare, searches[start : start + _BATCHES_PER_LEASE]))
            )
            try:
                self.runner.run(
                    entries.TIME_CANDIDATES, batches, sweep, until=until, on_event=self.state.note
                )
            finally:
                for each in (
                    each for batch in batches for each in (batch.default, *batch.candidates.values())
                ):
                    if each.packed:
                        each.packed.path.unlink()

    def _challenge(self, changes: Changes, until: float) -> None:
        """A/B test the changes, and keep the winners. If the model breaks, each half is tested alone."""
        if not changes:
            return
        sides = self.against(self._with(changes), changes, until)
        if not isinstance(sides, TrialFailure):
            return self._judge(changes, *sides)
        if len(changes) == 1:
            self.state.note(sides)
            return self.state.mark(changes, "wrong")
        items = list(changes.items())
        for half in (items[::2], items[1::2]):
            self._challenge(dict(half), until)

    def against(self, tuning: Tuning, changes: Changes, until: float) -> list[Side] | TrialFailure:
        """Time the present model and one built with `tuning`, unless that one breaks or is wrong."""
        try:
            sides = self._ab_test(tuning, changes, until)
            return TrialFailure(fault) if (fault := self._wrongness(*sides)) else sides
        except BuildError as error:
            return TrialFailure(str(error))
        except FaultError as error:
            if error.code not in KERNEL_FAULTS:
                raise
            return TrialFailure(error.message)

    def _ab_test(self, tuning: Tuning, changes: Changes, until: float) -> list[Side]:
        if time.monotonic() + self.build_s + self.ab_test_s > until:  # a build, once begun, runs to its end
            raise OutOfTimeError
        futures = [self.build(each) for each in (self.tuning, tuning)]
        built = [future.result() for future in futures]
        self.ab_tests += 1
        if not built[1][0].cached:
            self.build_s = built[1][0].build_seconds
        origins = {kernel.key: kernel.origin for kernel in built[1][0].kernels}
        if any((origins.get(key) == "tuned") != bool(choice) for key, choice in changes.items()):
            raise BuildError("the model's build did not take the candidate")
        files = [*(library for _, library in built), self.prepared.files.feed]
        found = self.runner.run(entries.AB_TEST, files, self.sweep, self.ab_test_s, until=until)
        return [_side(artifact, side) for (artifact, _), side in zip(built, found, strict=True)]

    def _wrongness(self, present: Side, challenger: Side) -> str | None:
        """Why the challenger's outputs are wrong, or None.

        They must pass against the reference, or against the present model where that fails. After a mismatch
        they may still pass as a job's run does, within the model's own rounding.
        """
        precision, expected = self.prepared.workload.precision, present.outputs
        if path := self.reference.result().outputs:
            reference = sampling.unpack(path)
            if check_outputs(expected, reference, precision, "").status == "passed":
                expected = reference
        check = check_outputs(challenger.outputs, expected, precision, "")
        if check.status != "failed":
            return None
        if path and (bounds := self.with_rounding().result().bounds):
            fitted = check_outputs(challenger.outputs, reference, precision, "", bounds)
            if fitted.status == "passed":
                return None
        return f"the model's {check.reason}"

    def _judge(self, changes: Changes, present: Side, challenger: Side) -> None:
        won, saved = ab_test.winners(present, challenger, changes), 0.0
        for key in won:
            before, after = ab_test.times(present, challenger, key)
            calls = self.state.searches[key].kernel.calls
            self.state.keep(key, changes[key], before / calls, after / calls)
            saved += before - after
        self.state.mark({key: choice for key, choice in changes.items() if key not in won}, "dropped")
        self.ratio *= max(0.0, 1 - saved / statistics.median(present.whole_ms))
        self.tuning = self._with({key: changes[key] for key in won})
        self.build(self.tuning)  # the next A/B test needs it

    def _with(self, changes: Changes) -> Tuning:
        choices = {key: choice for key, choice in {**self.tuning.choices, **changes}.items() if choice}
        return dataclasses.replace(self.tuning, choices=choices)


def _side(artifact: Artifact, by_name: Side) -> Side:
    by_key: dict[str, list[float]] = {}
    for kernel in artifact.kernels:
        if times := by_name.kernels_ms.get(kernel.name):
            others = by_key.get(kernel.key, [0.0] * len(times))
            by_key[kernel.key] = [a + b for a, b in zip(times, others, strict=True)]
    return dataclasses.replace(by_name, kernels_ms=by_key)
