"""The few operating-system helpers that reading a repository and keeping the store share."""
