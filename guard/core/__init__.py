"""Snapshots, comparison, rules and verdicts. Nothing here does I/O."""
