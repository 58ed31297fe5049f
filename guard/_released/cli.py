"""Released names of `guard.cli`."""

from guard.core.baseline import Baseline
from guard.protection.selection import select
from guard.store.store import Store


def chosen_baselines(store: Store, path: str, *, everything: bool) -> list[Baseline]:
    selection = select(store, path, everything=everything)
    return selection.baselines if everything else selection.require_sound()
