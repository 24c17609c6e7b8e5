"""The schema, queries and migrations of the history database."""
