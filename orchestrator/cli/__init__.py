"""The `orch` command: each file parses, calls the API and prints."""
