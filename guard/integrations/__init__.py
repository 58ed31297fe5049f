"""What guard sets up in other programs: git, hook managers, service managers and agents."""
