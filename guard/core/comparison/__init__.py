"""From two snapshots to findings, and from findings back to files."""
