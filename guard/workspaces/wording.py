"""What people and agents are told about a workspace."""

import sys

from guard.core.text.shell import quote
from guard.store.workspace_records import Record

PRICES = {
    "reference": "This clone borrows the primary's objects: it survives gc there, but not a move or deletion.",
    "blobless": "This clone fetches old files on demand, so `log -p`, `blame` and older checkouts fail offline.",
    "full": "This clone has its own copy of every object, so it takes as much disk as the primary.",
}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def age_in_words(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "s")
    return f"{int(seconds // _UNITS[unit])}{unit}"


def preamble(record: Record, remote: str) -> str:
    path, branch = quote(record.path), quote(record.branch)
    lines = [
        f"Your workspace is {path}. Before anything else, run `cd {path}`, and work only there.",
        f"Stay out of {quote(record.repo.path)}, the primary checkout: edit nothing and run no git command there.",
    ]
    if record.read_only:
        lines.append(f"You are here to read. Keep to the branch {branch}, and do not edit, commit or push.")
    else:
        push = f", and push early: `git push {quote(remote)} {branch}`" if remote else ""
        lines.append(f"Keep to the branch {branch}: do not switch branches or create others.")
        lines.append(f"Commit each working step{push}.")
    if record.kind == "worktree":
        lines.append("Git's config and hooks are shared with other agents: do not change them or install hooks.")
    if record.kind == "worktree" and not record.read_only and sys.platform == "linux":
        lines.append("Unless $GUARD_SESSION is set, run installers and tests as: guard run --fence -- COMMAND")
    return "\n".join(lines)
