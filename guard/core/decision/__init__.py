"""What is done about a finding, and whom it stops."""
