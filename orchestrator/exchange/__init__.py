"""Runs out to files, and back in. docs/data.md describes the formats."""

from orchestrator.exchange.reading import read_runs

__all__ = ["read_runs"]
