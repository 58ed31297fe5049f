"""What guard knows: snapshots, baselines, findings and their writers."""
