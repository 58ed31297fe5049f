"""Journals an approval before it takes effect, so that no kill or full disk can leave one that nobody hears of."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from guard.core.errors import GuardError
from guard.store.store import Store


@contextmanager
def journalled_approval(store: Store, command: str, *, alert: bool = True, **fields: Any) -> Iterator[None]:
    """The block carries the approval out. It does not run unless the journal has taken the entry."""
    store.journal.append("approval", command=command, alert=alert, **fields)
    try:
        yield
    except (GuardError, OSError):
        about = {name: fields[name] for name in ("repo", "severity") if name in fields}
        with suppress(GuardError, OSError):  # the first error is the one to show
            detail = "it failed before it had taken full effect"
            store.journal.append("approval", command=command, detail=detail, part=True, alert=alert, **about)
        raise
