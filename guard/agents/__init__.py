"""Coding agents' hooks: what guard says before and after a tool call."""
