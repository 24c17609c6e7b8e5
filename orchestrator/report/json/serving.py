"""`orch recommend` as JSON."""

from collections.abc import Iterable
from typing import Any

from orchestrator.formats.run import CELL
from orchestrator.formats.schema import write
from orchestrator.history.serving import HOURLY, PURCHASE, Advice, Option
from orchestrator.report.labels import peak_memory
from orchestrator.values import RunWarning


def advice_record(advice: Advice, choice: str, warnings: Iterable[RunWarning]) -> dict[str, Any]:
    def named(option: Option) -> dict[str, Any]:
        cell = write(CELL, option.run.cell)
        return {"run": option.run.id, **cell, "streams": option.streams, "reason": option.reason}

    def figures(option: Option) -> dict[str, Any]:
        return {
            "devices_needed": option.devices,
            "cost_per_million": option.cost_per_million(advice.demand),
            "cost_per_hour": option.cost if option.basis == HOURLY else None,
            "purchase_cost": option.cost if option.basis == PURCHASE else None,
            "energy_per_million_wh": option.wh_per_million,
            "peak_memory_bytes": peak_memory(option.run),
            "load": option.held and vars(option.held),
            "fidelity": option.fidelity and vars(option.fidelity),
            "accuracy": option.accuracy and vars(option.accuracy),
        }

    return {
        "choice": choice,
        "options": [named(each) | figures(each) for each in advice.options],
        "ruled_out": list(map(named, advice.ruled_out)),
        "warnings": list(map(vars, warnings)),
    }
