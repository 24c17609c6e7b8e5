"""Tunes and coverage as JSON."""

import json
from typing import Any

from orchestrator.compiler.records import Choice
from orchestrator.tuning.coverage import Coverage, Covered
from orchestrator.tuning.values import Tuned
from orchestrator.values import Kernel, Workload


def tuned_record(tuned: Tuned) -> dict[str, Any]:
    return {
        **_place_record(tuned.workload, tuned.device),
        "hardware_id": tuned.hardware and tuned.hardware.id,
        "error": tuned.error,
        "trials": tuned.trials,
        "failed_trials": tuned.failed,
        "earlier_trials": tuned.resumed,
        "searched": list(tuned.searched),
        "before_ms": tuned.before_ms,
        "after_ms": tuned.after_ms,
        "switches": [
            {
                "option": each.option,
                "on": each.on,
                "ratio": each.ratio,
                "kept": each.kept,
                "error": each.error,
            }
            for each in tuned.switches
        ],
        "changes": [
            {
                **_kernel_record(each.kernel),
                **choice_record(each.choice),
                "before_ms": each.before_ms,
                "after_ms": each.after_ms,
            }
            for each in tuned.changes
        ],
    }


def choice_record(choice: Choice | None) -> dict[str, Any]:
    return {"rule": choice and choice.rule, "params": json.loads(choice.params) if choice else None}


def coverage_record(found: Coverage) -> dict[str, Any]:
    def kernel(covered: Covered) -> dict[str, Any]:
        return {**_kernel_record(covered.kernel), "state": covered.state}

    return {
        **_place_record(found.workload, found.device),
        "hardware_id": found.hardware and found.hardware.id,
        "missing": [each.kernel.key for each in found.kernels if each.is_missing],
        "kernels": [kernel(each) for each in found.kernels],
    }


def _kernel_record(kernel: Kernel) -> dict[str, Any]:
    about = {"name": kernel.name, "operators": list(kernel.operators), "shapes": kernel.shapes}
    return {"key": kernel.key, **about, "calls": kernel.calls}


def _place_record(workload: Workload, device: str) -> dict[str, Any]:
    return {
        "model": workload.model.name,
        "batch": workload.batch,
        "precision": workload.precision,
        "device": device,
    }
