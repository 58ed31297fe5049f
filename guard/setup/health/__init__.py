"""What `guard status` and `guard doctor` report."""
