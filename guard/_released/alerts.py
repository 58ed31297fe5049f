"""Released names of `guard.alerts`."""

from guard.store.store import Store


def conceal_destinations(store: Store) -> None:
    store.conceal_destinations()
