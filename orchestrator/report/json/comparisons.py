"""Comparisons of many runs as JSON. Scripts rely on these fields: docs/reference/json.md lists them."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from orch_db.plain import plain
from orchestrator.formats.run import run_record
from orchestrator.history.batches import BestBatch, Limit
from orchestrator.history.changes import ChangePoint
from orchestrator.history.gate import Gate
from orchestrator.history.matching import Matching
from orchestrator.history.pairing import Pair
from orchestrator.history.standings import Matrix, Standings
from orchestrator.values import Run, RunWarning

Record = dict[str, Any]


def matching_record(matching: Matching) -> Record:
    return {
        **asdict(matching.overall),
        "comparisons": [{**_cell(pair.b), **pair_record(pair)} for pair in matching.pairs],
        "only_a": [run.id for run in matching.only_a],
        "only_b": [run.id for run in matching.only_b],
        "warnings": _warnings(matching.warnings),
    }


def standings_record(standings: Standings) -> Record:
    return {
        "runs": [run_record(run) for each in standings.rankings for run in each.runs],
        "comparisons": [pair_record(pair) for each in standings.rankings for pair in each.pairs],
        "matrix": _matrix(standings.matrix),
        "best_batches": [_choice(each, standings.limit) for group in standings.choices for each in group],
        "warnings": _warnings(standings.warnings),
    }


def gate_record(gate: Gate) -> Record:
    cells = [
        {
            **_cell(cell.subject),
            "result": cell.result,
            "undecided": cell.undecided,
            "reason": cell.reason,
            "run": cell.run and cell.run.id,
            "baseline_run": cell.baseline and cell.baseline.id,
            "comparison": cell.pair and pair_record(cell.pair),
        }
        for cell in gate.cells
    ]
    warnings = _warnings(gate.warnings)
    return {"status": gate.status, "threshold": gate.threshold, "cells": cells, "warnings": warnings}


def change_record(change: ChangePoint) -> Record:
    return {
        **_cell(change.after),
        "before": change.before.id,
        "after": change.after.id,
        "before_ms": change.before_ms,
        "after_ms": change.after_ms,
        "ratio": change.ratio,
        "differences": [asdict(difference) for difference in change.differences],
    }


def _matrix(matrix: Matrix) -> Record:
    columns = [
        {
            **dict(zip(("device", "runtime", "schedule"), column.place, strict=True)),
            "device": next(run.cell.device for run in column.runs if run),  # its name, and not its label
            "runs": [run and run.id for run in column.runs],
            "ratios": [pair and asdict(pair.comparison) for pair in column.pairs],
            "geometric_mean": column.mean and asdict(column.mean),
        }
        for column in matrix.columns
    ]
    return {"rows": [_workload(run) for run in matrix.rows], "columns": columns}


def _choice(choice: BestBatch, limit: Limit) -> Record:
    best = {
        "batch": choice.run.cell.workload.batch,
        "run": choice.run.id,
        "latency_ms": choice.latency_ms,
        "throughput_per_s": choice.per_s,
        "throughput_per_watt": choice.per_watt,
        "throughput_per_price": choice.per_price,
    }
    asked = {
        "percentile": limit.percentile,
        "max_latency_ms": limit.max_latency_ms,
        "batches": choice.batches,
    }
    return _cell(choice.run) | (best if choice.fits else dict.fromkeys(best)) | asked


def _workload(run: Run) -> Record:
    workload = run.cell.workload
    return {"model": workload.model.name, "batch": workload.batch, "precision": workload.precision}


def _cell(run: Run) -> Record:
    cell = run.cell
    return {**_workload(run), "device": cell.device, "runtime": cell.runtime, "schedule": cell.schedule}


def _warnings(warnings: Iterable[RunWarning]) -> list[Record]:
    return [asdict(warning) for warning in warnings]


def pair_record(pair: Pair) -> dict[str, Any]:
    record = {
        **asdict(pair.comparison),
        "a": pair.a.id,
        "b": pair.b.id,
        "interleaved": pair.interleaved,
        "paired": pair.paired,
        "generation": {part: asdict(each) for part, each in pair.parts.items()} or None,
        "differences": [asdict(difference) for difference in pair.differences],
        "warnings": [asdict(warning) for warning in pair.warnings],
    }
    return dict(plain(record))
