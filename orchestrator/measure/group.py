"""Runs that are to be compared: their ratios in the rounds that they shared, and when they may stop."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Sequence

from orchestrator import stats
from orchestrator.measure.run_state import RunState
from orchestrator.measure.warnings import MAX_OTHER_CPU_SHARE
from orchestrator.values import Outcome, Pairing, RunWarning


class Group:
    def __init__(self, states: Sequence[RunState], pairs: bool, threshold: float | None) -> None:
        """`pairs` says whether the worker can take paired rounds."""
        self.states, self.pairs, self._threshold = states, pairs, threshold
        self._id = uuid.uuid4().hex
        self._ratios = defaultdict[tuple[RunState, RunState], list[float]](list)  # the later over the earlier
        self._warnings: tuple[RunWarning, ...] = ()

    def add(self, sides: Sequence[RunState]) -> None:
        """Record the ratios of the round that these have just shared."""
        for a, b in itertools.combinations(sides, 2):
            shares = (each.rounds[-1].telemetry.get("other_cpu_share", 0) for each in (a, b))
            busy = max(shares) > MAX_OTHER_CPU_SHARE
            of_a, of_b = (
                each.net_ms if busy and each.net_ms else each.rounds[-1].samples_ms for each in (a, b)
            )
            self._ratios[a, b].append(stats.round_ratio(of_a, of_b, b.bursts[-1], busy))

    def part(self, why: str) -> None:
        """Go on in separate rounds. A comparison uses all of its rounds, so the pairs so far are dropped."""
        message = f"the runs could not be loaded together ({why}), so they took separate rounds; submit fewer"
        self.pairs, self._warnings = False, (RunWarning("unpaired", message),)
        self._ratios.clear()

    def can_stop(self) -> bool:
        """Whether the threshold is settled; or, with none, every run and every ratio is known well enough."""
        open_pairs = {
            (a, b): each for (a, b), each in self._ratios.items() if a.wants_round() and b.wants_round()
        }
        if self._threshold is not None and (held := self._held_against_old()):
            limit = 1 + self._threshold
            return all(
                stats.clears(ratios, limit if b.ready.against == a.ready.run else 1 / limit)
                for (a, b), ratios in open_pairs.items()
                if (a, b) in held
            ) and all(len(each.rounds) >= stats.MIN_ROUNDS for each in self.states if each.is_sound())
        if self._threshold is not None and not self.pairs and all(each.is_sound() for each in self.states):
            return False  # separate rounds have no rule for stopping early, so they take their whole budget
        return all(each.can_stop() for each in self.states) and all(
            stats.paired_ratio(ratios).verdict != "inconclusive" for ratios in open_pairs.values()
        )

    def outcome(self, state: RunState) -> Outcome:
        side = self.states.index(state)
        ratios = tuple(tuple(self._ratios.get((earlier, state), ())) for earlier in self.states[:side])
        paired = any(state in pair for pair in self._ratios)
        pairing = Pairing(self._id, side, ratios, tuple(state.bursts)) if paired else None
        return state.outcome(pairing, self._warnings)

    def _held_against_old(self) -> set[tuple[RunState, RunState]]:
        return {
            (a, b)
            for a, b in self._ratios
            if a.is_sound()
            and b.is_sound()
            and (b.ready.against == a.ready.run or a.ready.against == b.ready.run)
        }
