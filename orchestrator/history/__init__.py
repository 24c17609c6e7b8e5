"""Reading and comparing past runs."""

from orchestrator.history.api import get_run, history
from orchestrator.history.comparing import compare, compare_model, compare_runs

__all__ = ["compare", "compare_model", "compare_runs", "get_run", "history"]
