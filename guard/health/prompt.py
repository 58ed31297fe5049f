"""The few words for a shell's prompt. It runs before every command that a person types, so it imports little."""

from guard.core.errors import GuardError
from guard.core.journal_text import count
from guard.git.locate import locate
from guard.protection.inspection import inspect, locate_or_fail, user_baseline
from guard.protection.scans import Scans
from guard.store.store import Store


def prompt_text(store: Store) -> str:
    """About the repository that the shell stands in. It holds no text of the repository's, which a shell may expand."""
    try:
        words = _words(store)
    except (GuardError, OSError):
        words = ["cannot check"]
    return f"guard: {', '.join(words)}" if words else ""


def _words(store: Store) -> list[str]:
    try:
        if locate(".") is None:
            return []
    except FileNotFoundError:  # the shell's folder has been deleted
        return []
    repo = locate_or_fail(store, ".").repo
    baseline = store.baseline(repo.id)
    if baseline is None:
        return ["unprotected"] * Scans(store).is_new(repo)
    findings = sum(len(inspect(store, each).findings) for each in (baseline, user_baseline(store)) if each)
    words = [count(findings, "finding")] * bool(findings)
    words += ["paused"] * bool(store.pauses.active(repo.id))
    return words + ["no watcher"] * (not store.watcher_is_running())
