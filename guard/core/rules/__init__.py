"""Which changes are routine and how bad the others are, as tables."""
