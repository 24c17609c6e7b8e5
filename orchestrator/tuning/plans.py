"""Tunes a model's fusions and layouts: each option is tried the other way, in a build of the whole model."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import compiler
from orchestrator.compiler.key import source_hash
from orchestrator.compiler.records import (
    PLAN,
    WHOLE_MODEL,
    Choice,
    Hardware,
    Options,
    Trial,
    Tuning,
    TuningRecord,
)
from orchestrator.home import user
from orchestrator.measure.values import TrialFailure
from orchestrator.store.tuning import TuningStore
from orchestrator.tuning import ab_test
from orchestrator.tuning.validation import Validator
from orchestrator.tuning.values import OutOfTimeError, Switch


def search(validator: Validator, store: TuningStore, hardware: Hardware, until: float) -> Iterator[Switch]:
    """Try each set of options that is one switch away and has not lost before, and record the winners.

    Both sides have default kernels, since the challenger's kernels have had no tuning yet.
    """
    prepared, options = validator.prepared, validator.tuning.options
    # A log's pipeline has no options, and the check of layers looks for int8 tensors in the usual plan.
    if validator.tuning.log or prepared.workload.tokens or prepared.workload.precision == "int8":
        return
    key, code = prepared.plan_key(), source_hash(Path(compiler.__file__).parent)
    lost = {trial.choice for trial in store.trials(hardware, key, code) if trial.status != "kept"}
    blank = TuningRecord(hardware, key, "", (), WHOLE_MODEL, None, None, None, 0, "", datetime.now(UTC))
    record = next((each for each in store.records(hardware) if each.kernel == key), blank)
    usual = validator.candidates.switches(prepared.files.graph.path, options)
    options = _departures(options, usual)
    for name in usual:
        on = not options.get(name, usual[name])
        if (choice := Choice.of(PLAN, challenger := _departures({**options, name: on}, usual))) in lost:
            continue
        try:
            sides = replace(validator, tuning=Tuning(options=options)).against(
                Tuning(options=challenger), {}, until
            )
        except OutOfTimeError:
            yield Switch(name, on, error="there was no time for it; raise --budget")
            continue
        if isinstance(sides, TrialFailure):
            switch, trials = Switch(name, on, error=sides.reason), [Trial(key, choice, "wrong")]
        elif (found := ab_test.whole_ratio(*sides))[1]:
            switch = Switch(name, on, found[0], kept=True)
            trials = [Trial(key, choice, "kept"), Trial(key, Choice.of(PLAN, options), "dropped")]
            ms, options = statistics.median(sides[1].whole_ms), challenger
            won = replace(record, choice=choice, default_ms=ms / found[0] / record.ratio, tuned_ms=ms)
            record = won if options else replace(record, choice=None, default_ms=ms, tuned_ms=None)
        else:
            switch, trials = Switch(name, on, found[0]), [Trial(key, choice, "dropped")]
        record = replace(
            record,
            model=prepared.workload.model.name,
            trials=record.trials + 1,
            user=user(),
            created_at=datetime.now(UTC),
        )
        store.put_records([record])
        store.put_trials(hardware, trials, code)
        yield switch


def _departures(options: Options, usual: Options) -> Options:
    return {name: on for name, on in options.items() if on != usual.get(name, on)}
