"""The state of the search for each kernel, and where the next seconds go. No I/O."""

import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from orchestrator.compiler.records import META, Choice, Trial, TuningRecord
from orchestrator.compiler.search.values import DesignSpace
from orchestrator.measure.values import CandidateBatch
from orchestrator.tuning.cost_model import CostModel
from orchestrator.tuning.values import WORTHWHILE
from orchestrator.values import Kernel

MIN_GAIN = 0.01  # of a kernel's time
BATCH = 6  # candidates that are compiled and timed together
_FINALISTS = 2
_META_BEHIND_RULES = 0.1  # MetaSchedule's weight in the budget where a rule has already been searched
_HEAD_START_S = 0.05  # small beside a batch, so that every kernel has one before any has many
_SMALL_SHARE = 0.005
_MAX_SETBACKS = 3
_FAIR_TRIAL = 3 * BATCH  # new candidates of a kernel, the most promising ones
_FAIR_SHARE = 0.9


@dataclass(frozen=True)
class Ask:
    """The next batch of a kernel. With no choices, MetaSchedule is to propose `count`."""

    search: "KernelSearch"
    choices: tuple[Choice, ...]
    count: int
    estimate_s: float


class KernelSearch:
    def __init__(
        self,
        kernel: Kernel,
        space: DesignSpace,
        share: float,
        record: TuningRecord | None = None,
        applies: bool = False,
    ) -> None:
        """Start a kernel's search. `share` is its part of the time of all the kernels that are searched."""
        self.kernel, self.space, self.share = kernel, space, share
        self.present = record.choice if record and applies else None  # None: the default
        self.gain = record.ratio if record and applies else 1.0  # over the default, inside the model
        self.stale = record.choice if record and not applies else None
        self.exhausted = not space.meta  # MetaSchedule has no more to propose
        self.trials: dict[Choice, Trial] = {}
        self._first: dict[Choice, float] = {}  # each candidate's ratio when it was first timed
        self._luck: dict[Choice, float] = {}  # how much of that lead a second look took back
        self._setbacks = 0  # batches in a row that came to nothing
        self._ranking = CostModel(space.by_rule)
        self._taken: set[Choice] = set()  # in flight
        self._untried = set(self._ranking.choices) - {space.default}
        self._meta_busy = False
        self._earlier = 0  # trials of earlier tunes
        self._spent_s, self._batch_s = 0.0, 1.0

    def note(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            if trial.choice.rule == META or trial.choice in self._ranking:
                self.trials[trial.choice] = trial
                self._untried.discard(trial.choice)
                self._note_luck(trial)

    def _note_luck(self, trial: Trial) -> None:
        if not trial.ratio:
            return
        seen_before = trial.choice in self._first
        first = self._first.setdefault(trial.choice, trial.ratio)
        if trial.status == "dropped" or (seen_before and trial.status in ("checked", "kept")):
            held = self.present_ratio if trial.status == "dropped" else min(trial.ratio, self.present_ratio)
            self._luck[trial.choice] = max(0.0, held - first)

    def resume(self, trials: Iterable[Trial]) -> None:
        """Take in earlier trials as time spent, so a new tune turns first to what the last one neglected."""
        self.note(trials)
        self._earlier, self._spent_s = len(self.trials), len(self.trials) / BATCH * self._batch_s

    @property
    def claim(self) -> float:
        """Its priority. The highest gets the next batch, so seconds are spent in proportion to shares."""
        if self._setbacks >= _MAX_SETBACKS:
            return 0.0
        weight = 1.0
        if len(self._untried) <= len(self._taken & self._untried):
            weight = 0.0 if self._meta_busy or self.exhausted else 1.0
            weight *= _META_BEHIND_RULES if self.space.by_rule else 1.0
        return weight * (self.share + _SMALL_SHARE) / (self._spent_s + _HEAD_START_S)

    def ask(self, most: int) -> Ask:
        count = min(most, BATCH if self.share >= _SMALL_SHARE else BATCH // 2)
        ratios = {choice: _ratio(trial) for choice, trial in self.trials.items()}
        ratios |= {self.space.default: 1.0} if self.space.default else {}
        choices = tuple(self._ranking.next(ratios, self._taken, count))
        self._taken.update(choices)
        self._meta_busy |= not choices
        self._spent_s += self._batch_s
        return Ask(self, choices, len(choices) or count, self._batch_s)

    def settle(self, ask: Ask, batch: CandidateBatch | None, seconds: float) -> None:
        """Account for a finished batch. Any of its candidates that has no trial may be asked for again."""
        self._taken.difference_update(ask.choices)
        self._spent_s += seconds - ask.estimate_s
        self._batch_s = max(seconds, _HEAD_START_S)
        self._meta_busy &= bool(ask.choices)
        timed = batch and any(choice in self.trials for choice in batch.candidates)
        self._setbacks = 0 if timed else self._setbacks + 1

    def give_up(self) -> None:
        self._setbacks = _MAX_SETBACKS

    @property
    def present_ratio(self) -> float:
        trial = self.trials.get(self.present) if self.present else None
        return (trial and trial.ratio) or 1.0

    @property
    def fairly_tried(self) -> bool:
        """Whether this tune has seen the best of it. MetaSchedule's gains come late, so that needs a rule."""
        enough = len(self.trials) - self._earlier >= _FAIR_TRIAL or not (self._untried or self._earlier)
        return (enough and bool(self.space.by_rule)) or (self.exhausted and not self._untried)

    @property
    def promise(self) -> float:
        """The part of the default's time that the present kernel or a finalist seems to save.

        The best of many noisy ratios always leads, so a finalist is marked down by what earlier ones lost.
        """
        luck = statistics.median(self._luck.values() or [0.0])
        ratios = (max(self.trials[each].ratio or 1.0, self._first[each] + luck) for each in self.finalists())
        return 1 - min([self.gain, *ratios])

    @property
    def default_held(self) -> bool:
        """Whether the kernel has been searched, and no candidate has beaten its default."""
        timed = any(trial.ratio for trial in self.trials.values())
        nothing_to_try = self.exhausted and not self._untried
        return not self.present and (timed or nothing_to_try) and not self.unconfirmed

    @property
    def unconfirmed(self) -> bool:
        """Whether the kernel has finalists, and none has yet had a verdict."""
        finalists = self.finalists()
        others = (trial for choice, trial in self.trials.items() if choice not in finalists)
        return bool(finalists) and all(trial.status in ("timed", "failed") for trial in others)

    @property
    def present_status(self) -> str | None:
        trial = self.trials.get(self.present) if self.present else None
        return trial.status if trial else None

    @property
    def in_doubt(self) -> bool:
        """Whether it has finalists, or a record that has not passed a check here with today's rules."""
        return bool(self.finalists() or (self.present and self.present_status not in ("checked", "kept")))

    def finalists(self) -> list[Choice]:
        """The fastest of those that seem to beat the present kernel, and have not met it in the model."""
        bar = self.present_ratio * (1 - MIN_GAIN)
        hopeful = [
            (trial.ratio, choice)
            for choice, trial in self.trials.items()
            if choice != self.present and trial.status in ("timed", "checked", "kept")
            if trial.ratio and trial.ratio < bar
        ]
        return [choice for _, choice in sorted(hopeful)[:_FINALISTS]]

    def challenger(self, among: Iterable[Choice]) -> Choice | None:
        """The fastest of these finalists that was right and beats the present kernel; else the present one.

        It is the default, None, if the present kernel has fallen behind that and no finalist is ahead of it.
        """
        trials = (self.trials[choice] for choice in among)
        right = [(each.ratio, each.choice) for each in trials if each.status == "checked" and each.ratio]
        ratio, best = min([*right, (1.0, None)], key=lambda pair: pair[0])
        return best if ratio < self.present_ratio * (1 - MIN_GAIN) else self.present


def next_batches(searches: Iterable[KernelSearch], batches: int, trials: float) -> list[Ask]:
    """The next batches to try: up to `batches`, with up to `trials` candidates in all."""
    asks: list[Ask] = []
    searches = list(searches)
    while searches and len(asks) < batches and trials >= 1:
        best = max(searches, key=lambda search: search.claim)
        if not best.claim:
            break
        asks.append(best.ask(int(min(trials, BATCH))))
        trials -= asks[-1].count
    return asks


def little_to_gain(searches: Collection[KernelSearch]) -> bool:
    """Whether the kernels that matter have had a fair trial, and all that it found is not worthwhile."""
    tried = sum(search.share for search in searches if search.fairly_tried)
    return tried >= _FAIR_SHARE and sum(search.share * search.promise for search in searches) < WORTHWHILE


def _ratio(trial: Trial) -> float | None:
    return None if trial.status in ("wrong", "failed") else trial.ratio
