"""The check before commits and pushes: its script, its place among hooks, and what it says."""
