"""Workspaces for agents: worktrees and private clones, turns, the wall around a run, and sweeping up."""
