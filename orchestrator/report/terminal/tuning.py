"""Tuning's results as tables, and as JSON."""

import math
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from orchestrator.compiler.records import META, PLAN, STOCK_KEY, TuningRecord
from orchestrator.report.terminal.layout import Grid, Line
from orchestrator.text import number, short_time, times, workload_label
from orchestrator.tuning.coverage import Coverage
from orchestrator.tuning.values import WORTHWHILE, Switch, Tuned
from orchestrator.values import Kernel, Workload

_KEY = 8  # characters of a key that tell kernels apart


def tuned_summary(results: Sequence[Tuned]) -> RenderableType:
    parts: list[RenderableType] = []
    for each in (each for each in results if not each.error):
        parts.append(Line(f"Tuning {_where(each.workload, each.device)} ({each.hardware})", bold=True))
        if each.before_ms is None or each.after_ms is None:
            parts += [Line("No kernel is left to tune."), Line()]
            continue
        parts += [Line(_switch(switch)) for switch in each.switches]
        counts = [f"{_counted(each.trials, 'trial')} of {_counted(len(each.searched), 'kernel')}"]
        counts += [f"{each.failed} failed or wrong"] * bool(each.failed)
        counts += [f"{each.resumed} more from earlier tunes"] * bool(each.resumed)
        rows = [
            {
                **_kernel_cells(change.kernel),
                "calls": str(change.kernel.calls),
                "before ms": number(change.before_ms),
                "after ms": number(change.after_ms, change.before_ms),
                "time": times(change.after_ms / change.before_ms),
                "rule": change.choice.rule if change.choice else "default",
            }
            for change in each.changes
        ]
        switched = math.prod(switch.ratio or 1 for switch in each.switches if switch.kept)
        saved = 1 - each.after_ms / each.before_ms / switched
        gain = f"{_counted(len(rows), 'kernel')} faster, by {saved:.1%} of the model's time"
        nothing = "none is confirmed faster yet" if each.unconfirmed else "none beat the present kernels"
        searched = each.trials or each.resumed or not each.switches
        parts.append(
            Line(
                f"{', '.join(counts)}; {gain if rows else nothing}."
                if searched
                else "No kernel was searched."
            )
        )
        right = ("calls", "before ms", "after ms", "time")
        parts += [Grid(rows, right, ("kernel", "rule", "operators"))] * bool(rows) + [Line()]
    return Group(*parts)


def _switch(switch: Switch) -> str:
    tried = f"{'With' if switch.on else 'Without'} {switch.option.replace('_', ' ')}"
    if switch.ratio is None:
        return f"{tried}: not timed, as {switch.error}."
    return f"{tried}: {times(switch.ratio)} the time, so it is {'kept' if switch.kept else 'dropped'}."


def tuned_notes(results: Sequence[Tuned]) -> Iterator[str]:
    for each in results:
        where = _where(each.workload, each.device)
        if each.error:
            yield f"error: {where}: {each.error}"
        for kernel in each.revoked:
            yield (
                f"warning: {where}: the record of kernel {_short(kernel.key)} [{kernel.shapes}] crashed or "
                "gave wrong outputs, and was dropped; rebuild whatever was built with it"
            )
        if each.trouble:
            yield f"warning: {where}: some candidates could not be timed; most often, {each.trouble}"
        if each.gave_up:
            yield (
                f"{where}: stopped early, since the most promising candidates save under {WORTHWHILE:.0%} "
                "in all; to search on, give a number of --trials"
            )
        elif each.unconfirmed:
            yield (
                f"{where}: {_counted(each.unconfirmed, 'kernel')} may have a faster candidate "
                "that is not yet confirmed; tune again to go on"
            )


def record_table(records: Sequence[TuningRecord]) -> RenderableType:
    parts: list[RenderableType] = []
    for name in dict.fromkeys(record.hardware.id for record in records):
        own = [record for record in records if record.hardware.id == name]
        rows = [
            {
                "kernel": _short(record.kernel),
                "model": record.model,
                "operators": "+".join(record.operators),
                "shapes": record.shapes,
                "rule": _rule(record),
                "time": _gain(record),
                "trials": str(record.trials),
                "when": short_time(record.created_at),
            }
            for record in sorted(own, key=lambda record: (record.model, -(record.default_ms or 0)))
        ]
        parts += [Line()] * bool(parts) + [Line(f"{own[0].hardware} (hardware {name[:_KEY]})", bold=True)]
        parts.append(Grid(rows, ("time", "trials"), ("model", "operators", "trials", "when")))
    return Group(*parts)


def coverage_summary(found: Sequence[Coverage]) -> RenderableType:
    parts: list[RenderableType] = []
    for each in found:
        states = [covered.state for covered in each.kernels]
        counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        missing = [covered for covered in each.kernels if covered.is_missing]
        hardware = each.hardware or "no worker is up to say its hardware, so no records apply"
        parts += [Line()] * bool(parts)
        parts.append(Line(f"{_where(each.workload, each.device)} ({hardware})", bold=True))
        parts.append(Line(f"{_counted(len(states), 'kernel')}: {counts}."))
        if missing:
            rows = [
                {**_kernel_cells(c.kernel), "calls": str(c.kernel.calls), "state": c.state} for c in missing
            ]
            parts.append(Grid(rows, ("calls",)))
    return Group(*parts)


def _short(key: str) -> str:
    return key[: _KEY + len(STOCK_KEY) * key.startswith(STOCK_KEY)]


def _rule(record: TuningRecord) -> str:
    if record.choice and record.choice.rule == PLAN:
        return f"{PLAN} {record.choice.params}"
    return (
        "default"
        if not record.choice
        else "MetaSchedule"
        if record.choice.rule == META
        else record.choice.rule
    )


def _gain(record: TuningRecord) -> str:
    return times(record.tuned_ms / record.default_ms) if record.tuned_ms and record.default_ms else ""


def _kernel_cells(kernel: Kernel) -> dict[str, str]:
    operators = "+".join(kernel.operators) or kernel.name
    return {"kernel": _short(kernel.key), "operators": operators, "shapes": kernel.shapes}


def _where(workload: Workload, device: str) -> str:
    return f"{workload_label(workload)} on {device}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
