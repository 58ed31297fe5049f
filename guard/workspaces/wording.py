"""What people and agents are told about a workspace, and how they write an age."""

import re

from guard.core.errors import UsageError
from guard.core.redact import escape
from guard.core.shell import quote
from guard.workspaces.records import Record

PRICES = {
    "reference": "This clone borrows the primary's objects: it survives gc there, but not a move or deletion.",
    "blobless": "This clone fetches old files on demand, so `log -p`, `blame` and older checkouts fail offline.",
    "full": "This clone has its own copy of every object, so it takes as much disk as the primary.",
}
_UNITS = {"weeks": 604800, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*"


def parse_age(text: str) -> float:
    """In seconds."""
    typed = text.strip().lower()
    if typed == "0":
        return 0
    parts = re.findall(_AMOUNT, typed) if re.fullmatch(f"(?:{_AMOUNT})+", typed) else []
    units = [next((s for name, s in _UNITS.items() if name.startswith(unit)), 0) for _, unit in parts]
    if not parts or not all(units):
        raise UsageError(
            f"`{escape(text)}` is not an age.", "Give a number and a unit, such as 30m, 12h, 1d or 2w; or 0."
        )
    return sum(float(amount) * seconds for (amount, _), seconds in zip(parts, units, strict=True))


def age_in_words(seconds: float) -> str:
    name = next((name for name in ("days", "hours", "minutes") if seconds >= _UNITS[name]), "seconds")
    return f"{int(seconds // _UNITS[name])}{name[0]}"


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
    return "\n".join(lines)
