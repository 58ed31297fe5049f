"""The few words for a shell's prompt. It runs before every command that a person types, so it imports little."""

from guard.core.errors import GuardError
from guard.core.records.journal_text import count
from guard.engine.inspection import inspect, locate_or_fail, user_baseline
from guard.engine.scans import Scans
from guard.git.locate import locate
from guard.store.open_findings import held_among, load_open_findings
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
        if not Scans(store).is_new(repo):
            return []
        return ["unprotected", "key locked"] if store.keys.is_locked() else ["unprotected"]
    held = others = 0
    for each in filter(None, (baseline, user_baseline(store))):
        if findings := {finding.fingerprint for finding in inspect(store, each).findings}:
            known = load_open_findings(store, each.repo)
            owners = {found for found in held_among(known) & findings if known[found].writer.origin == "owner"}
            held += len({known[found].incident for found in owners})
            others += len(findings - owners)
    words = []
    if held:
        words.append(f"{count(held, 'change')} of yours {'waits' if held == 1 else 'wait'} for guard accept")
    if others:
        words.append(count(others, "finding"))
    if store.pauses.active(repo.id):
        words.append("paused")
    if not store.watcher_is_running():
        words.append("no watcher")
    return words
