"""The searches of one workload on one device, with everything that they learn stored at once."""

import dataclasses
import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import compiler
from orchestrator.compiler.key import source_hash
from orchestrator.compiler.records import Choice, Hardware, Trial, TrialStatus, TuningRecord
from orchestrator.home import user
from orchestrator.measure.values import TrialFailure
from orchestrator.store.tuning import TuningStore
from orchestrator.tuning.search import Ask, KernelSearch, little_to_gain, next_batches
from orchestrator.tuning.values import KernelGain, Tuned
from orchestrator.values import Kernel, Workload


class SearchState:
    """The kernels' searches. Threads may share one, and hold `turn` to touch a search."""

    def __init__(
        self,
        store: TuningStore,
        hardware: Hardware,
        model: str,
        searches: Sequence[KernelSearch],
        limit: float,
    ) -> None:
        """Resume the searches from their stored trials. `limit` is the most candidates to try."""
        self._store, self._hardware, self._model, self._left = store, hardware, model, limit
        self._code = source_hash(Path(compiler.__file__).with_name("schedules"))
        self.searches = {search.kernel.key: search for search in searches}
        self.turn = threading.RLock()
        self.tried: set[tuple[str, Choice]] = set()  # in this tune
        self._troubles = Counter[str]()
        self.changes: dict[str, KernelGain] = {}
        self._revoked: list[Kernel] = []
        self._gave_up = False
        for key, search in self.searches.items():
            search.resume(store.trials(hardware, key, self._code))
        self.resumed = sum(len(search.trials) for search in searches)

    def ask(self, batches: int) -> list[Ask]:
        """The next batches. Unless a number of trials was asked for, none once there is little to gain."""
        with self.turn:
            searches = self.searches.values()
            if self._left == math.inf and any(search.claim for search in searches):
                self._gave_up |= bool(self.tried) and little_to_gain(searches)
            asks = [] if self._gave_up else next_batches(searches, batches, self._left)
            self._left -= sum(ask.count for ask in asks)
            return asks

    def note(self, event: Sequence[Trial] | TrialFailure) -> None:
        with self.turn:
            if isinstance(event, TrialFailure):
                self._troubles[event.reason] += 1
                if event.kernel:
                    self.searches[event.kernel].give_up()
                return
            self._store.put_trials(self._hardware, event, self._code)
            for trial in event:
                search = self.searches[trial.kernel]
                if trial.choice not in search.trials and trial.choice != search.present:
                    self.tried.add((trial.kernel, trial.choice))
                search.note([trial])

    def mark(self, choices: Mapping[str, Choice | None], status: TrialStatus) -> None:
        with self.turn:
            trials = (self.searches[key].trials[choice] for key, choice in choices.items() if choice)
            self.note([dataclasses.replace(trial, status=status) for trial in trials])

    def keep(self, key: str, choice: Choice | None, before_ms: float, after_ms: float) -> None:
        """Record a candidate that beat the present kernel inside the model. The times are of one call."""
        with self.turn:
            search, stored, ratio = self.searches[key], self._records().get(key), after_ms / before_ms
            theirs = stored if stored and stored.choice not in (None, search.present, search.stale) else None
            search.present, search.gain = choice, search.gain * ratio if choice else 1.0
            if earlier := self.changes.get(key):
                ratio *= earlier.after_ms / earlier.before_ms
            self.changes[key] = KernelGain(search.kernel, choice, after_ms / ratio, after_ms)
            if not theirs or search.gain < theirs.ratio:  # another tune may have done better meanwhile
                record = self._record(search, after_ms / search.gain, after_ms if choice else None)
                self._store.put_records([record])
            self.mark({key: choice}, "kept")

    def revoke_unsound(self) -> list[str]:
        """Give back their defaults to the kernels whose records have proved wrong, and return their keys."""
        with self.turn:
            unsound = [each for each in self.searches.values() if each.present_status in ("wrong", "failed")]
            for search in unsound:
                stored, wrong = self._records().get(search.kernel.key), search.present
                search.present, search.gain = None, 1.0
                self._revoked.append(search.kernel)
                if stored and stored.choice == wrong:  # another tune may have replaced it meanwhile
                    self._store.put_records([self._record(search, None, None)])
            return [search.kernel.key for search in unsound]

    def finish(self, default_ms: Mapping[str, float]) -> None:
        """Record the kernels whose default has held, so that they count as covered, and update the counts."""
        with self.turn:
            stored, records = self._records(), []
            for key, search in self.searches.items():
                old = stored.get(key)
                if old and old.choice and old.choice != search.stale:
                    records.append(dataclasses.replace(old, trials=max(old.trials, len(search.trials))))
                elif search.default_held:
                    records.append(self._record(search, default_ms.get(key), None))
            self._store.put_records(records)

    def outcome(self, workload: Workload, device: str, before_ms: float, after_ms: float) -> Tuned:
        changes = sorted(self.changes.values(), key=lambda c: (c.after_ms - c.before_ms) * c.kernel.calls)
        return Tuned(
            workload,
            device,
            self._hardware,
            before_ms,
            after_ms,
            tuple(changes),
            searched=tuple(sorted({key for key, _ in self.tried} | set(self.changes))),
            trials=len(self.tried),
            failed=sum(self.searches[key].trials[c].status in ("failed", "wrong") for key, c in self.tried),
            resumed=self.resumed,
            unconfirmed=sum(search.unconfirmed for search in self.searches.values()),
            gave_up=self._gave_up,
            revoked=tuple(self._revoked),
            trouble=next((reason for reason, _ in self._troubles.most_common(1)), None),
        )

    def _records(self) -> dict[str, TuningRecord]:
        return {record.kernel: record for record in self._store.records(self._hardware)}

    def _record(self, search: KernelSearch, default_ms: float | None, tuned_ms: float | None) -> TuningRecord:
        kernel = search.kernel
        about = (self._hardware, kernel.key, self._model, kernel.operators, kernel.shapes)
        return TuningRecord(
            *about, search.present, default_ms, tuned_ms, len(search.trials), user(), datetime.now(UTC)
        )
