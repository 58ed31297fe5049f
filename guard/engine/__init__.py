"""Protect, verify, accept and restore: one implementation for the commands, the gate and the watcher."""
