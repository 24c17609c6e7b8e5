"""What the endings of a job's runs mean for the job."""

from collections.abc import Sequence

from orchestrator.values import Run

NO_DEVICE_CODES = frozenset({"unreachable", "queue_timeout"})
_CUT_SHORT = ("queued", "running", "cancelled")


def is_missing(status: str, error_code: str | None) -> bool:
    """Whether a resume does this run: it says nothing yet about its model."""
    return status in _CUT_SHORT or (status == "failed" and error_code in NO_DEVICE_CODES)


def exit_status(runs: Sequence[Run]) -> int:
    if any(run.outcome.status in _CUT_SHORT for run in runs):
        return 130
    codes = {run.outcome.error_code for run in runs if run.outcome.status != "ok"}
    return 0 if not codes else 4 if codes <= NO_DEVICE_CODES else 1
