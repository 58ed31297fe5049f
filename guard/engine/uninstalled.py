"""The time from `guard uninstall` to the next `guard install`. What changed in it is held, and never reverted."""

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.engine.cases import hold_findings
from guard.engine.inspection import inspect_settled
from guard.engine.protect import is_gone
from guard.engine.selection import Selection, select_all
from guard.store.incidents import record
from guard.store.open_findings import held_among, load_open_findings
from guard.store.store import Store

_NOTE = "guard"


def note_uninstalled(store: Store) -> None:
    if store.keys.exist():  # without keys, nothing is protected
        store.notes("uninstalled").save(_NOTE)


def note_installed(store: Store) -> None:
    store.notes("uninstalled").remove(_NOTE)


def is_uninstalled(store: Store) -> bool:
    return store.notes("uninstalled").load(_NOTE) is not None


def is_first_watcher_since_uninstall(store: Store) -> bool:
    """Whether a watcher that starts must hold what it finds. Later ones go by the mode again."""
    notes = store.notes("uninstalled")
    note = notes.load(_NOTE)
    if note is None or note.get("was_watched"):
        return False
    notes.save(_NOTE, {"was_watched": True})
    return True


def path_of_note(store: Store) -> str:
    """Return the file that is there while guard is uninstalled, for the gate's script."""
    return store.notes("uninstalled").path(_NOTE)


def hold_what_changed(store: Store) -> tuple[int, list[GuardError]]:
    """Hold every finding, before a watcher meets it. Return how many are held, and what hindered that."""

    def hold(baseline: Baseline) -> int:
        inspection = inspect_settled(store, baseline)
        if not inspection.findings:
            return 0
        with store.locks.hold(baseline.repo.id):
            record(store, hold_findings(store, inspection))
        return len(held_among(load_open_findings(store, baseline.repo)))

    present = (each for each in select_all(store).baselines if each.repo.is_user or not is_gone(each))
    numbers, errors = Selection.of(*present).apply(hold)
    return sum(numbers), errors
