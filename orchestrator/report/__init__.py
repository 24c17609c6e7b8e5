"""Runs as JSON records, and as text for people."""
