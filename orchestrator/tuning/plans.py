"""Tunes a model's fusions and layouts: each option is tried the other way, in a build of the whole model."""

import contextlib
import statistics
from datetime import UTC, datetime

from orchestrator.compiler.records import PLAN, Choice, Hardware, Trial, Tuning, TuningRecord
from orchestrator.home import user
from orchestrator.measure.values import TrialFailure
from orchestrator.store.tuning import TuningStore
from orchestrator.tuning import ab_test
from orchestrator.tuning.state import rules_hash
from orchestrator.tuning.validation import Validator
from orchestrator.tuning.values import OutOfTimeError, Switch


def search(
    validator: Validator, recorded: Tuning, store: TuningStore, hardware: Hardware, until: float
) -> tuple[Switch, ...]:
    """Try the options that no earlier tune has tried, and record those that win.

    `recorded` has the choices for all kernels, since another plan has other kernels.
    """
    prepared, switches = validator.prepared, list[Switch]()
    # A log's pipeline has no options, and the check of layers looks for int8 tensors in the usual plan.
    if recorded.log or prepared.workload.tokens or prepared.workload.precision == "int8":
        return ()
    key, code = prepared.plan_key(), rules_hash()
    tried = {trial.choice for trial in store.trials(hardware, key, code)}
    earlier = next((each for each in store.records(hardware) if each.kernel == key), None)
    gain, options = earlier.ratio if earlier else 1.0, dict(recorded.options)
    choices = {name: choice for name, choice in recorded.choices.items() if choice.rule != PLAN}
    with contextlib.suppress(OutOfTimeError):
        for name, on in validator.candidates.switches(
            prepared.files.graph.path, options, lambda: until
        ).items():
            if (choice := Choice.of(PLAN, name)) in tried:
                continue
            sides = validator.against(challenger := Tuning(choices, None, options | {name: on}), {}, until)
            if isinstance(sides, TrialFailure):
                validator.state.note(sides)
                switches.append(Switch(name, on, None, kept=False))
                store.put_trials(hardware, [Trial(key, choice, "wrong")], code)
                continue
            ratio, won = ab_test.whole_ratio(*sides)
            switches.append(Switch(name, on, ratio, won))
            if won:
                validator.tuning, options, gain = challenger, options | {name: on}, gain * ratio
            ms = statistics.median(sides[won].whole_ms)
            record = TuningRecord(
                hardware,
                key,
                prepared.workload.model.name,
                operators=(),
                shapes="the whole model",
                choice=Choice.of(PLAN, options) if options else None,
                default_ms=ms / gain,
                tuned_ms=ms if options else None,
                trials=len(tried) + len(switches),
                user=user(),
                created_at=datetime.now(UTC),
            )
            store.put_records([record])
            store.put_trials(hardware, [Trial(key, choice, "kept" if won else "dropped", ratio)], code)
    return tuple(switches)
