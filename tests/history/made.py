"""Outcomes measured under particular conditions, and the commands that read them."""

import json
from dataclasses import replace

import typer
from typer.testing import CliRunner

from orchestrator.cli import compare, data, gate, history
from orchestrator.store import Store
from orchestrator.values import Load, Pairing, RunWarning, Traffic
from tests.store import sample_values
from tests.store.sample_values import outcome

_app = typer.Typer()
for _command in (history.history, compare.compare, gate.gate, data.export):
    _app.command()(_command)


def orch(line, *more):
    """The result, with `status` as the real command would exit and `words` as its output on one line."""
    result = CliRunner().invoke(_app, [*line.split(), *map(str, more)], env={"COLUMNS": None})
    result.status = getattr(result.exception, "exit_status", result.exit_code)
    result.words = " ".join(result.stdout.split())
    return result


def orch_json(line):
    return json.loads(orch(line, "--json").stdout)


def submit(*results, db=None, **tags):
    with Store.open(db) as store:
        return sample_values.submit(store, *results, tags=tags)


def observed(ms, **telemetry):
    plain = outcome(ms)
    return replace(plain, measurement=replace(plain.measurement, telemetry=telemetry))


def paired(result, side, ratios):
    """One of two outcomes whose rounds were paired, and gave these ratios of the second over the first."""
    pairing = Pairing("group", side, (tuple(ratios),) * side, (1,) * len(ratios))
    return replace(result, measurement=replace(result.measurement, pairing=pairing))


def disturbed(ms, code):
    return outcome(ms, warnings=(RunWarning(code, "fix it"),))


def untuned(ms):
    plain = outcome(ms)
    return replace(plain, artifact=replace(plain.artifact, kernels=plain.artifact.kernels[:1]))


def served(rate, p99=20.0, *, streams=1, search=None, precision="fp32", quality=(), **where):
    """A cell and its outcome, at a rate that was given or that a search within `search` ms found."""
    cell, outcome = sample_values.cell(**where), sample_values.outcome(5)
    traffic = Traffic(streams, None if search else float(rate), search)
    load = Load(rate, streams, 5000, rate, 0.5, 5, 4, 6, p99, 0.9 * p99, 1.1 * p99)
    measured = replace(outcome.measurement, load=load, **dict(quality))
    workload = replace(cell.workload, traffic=traffic, precision=precision)
    return replace(cell, workload=workload), replace(outcome, measurement=measured)
