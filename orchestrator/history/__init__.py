"""Reading and comparing past runs."""

from orchestrator.history.api import compare, compare_model, compare_runs, get_run, history

__all__ = ["compare", "compare_model", "compare_runs", "get_run", "history"]
