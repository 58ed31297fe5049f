"""What the watcher needs from a source of file events."""

import os
from typing import Literal, NamedTuple, Protocol

from guard.core.model.snapshot import Role, one_copy_of
from guard.system.paths import folded

# written: and perhaps not finished. closed: a writer is done with it.
# replaced: renamed into place. touched: its mode or links changed. gone: deleted or renamed away.
Happening = Literal["created", "written", "closed", "replaced", "touched", "gone"]


class Event(NamedTuple):
    """Something happened at a path."""

    path: str
    what: Happening
    by_inode: bool = False  # the same event may also come through the file's folder


class Listener(Protocol):
    """Whatever wants to hear of events."""

    def on_event(self, event: Event) -> None:
        """Runs on the source's thread, so it must be quick."""


class Interest:
    """A listener's interest in one folder or file."""

    __slots__ = ("handle", "is_folder", "listener", "names", "path")

    def __init__(self, listener: Listener, path: str, *, is_folder: bool) -> None:
        self.listener, self.path, self.is_folder = listener, path, is_folder
        self.names: frozenset[str] | None = frozenset()  # None is every name
        self.handle: object = None

    def deliver(self, name: str, what: Happening) -> None:
        names = self.names
        if not name:
            self.listener.on_event(Event(self.path, what, by_inode=True))
        elif names is None or name in names or folded(name) in map(folded, names):
            # Where the file system ignores case, git reads a `COMMONDIR` too.
            self.listener.on_event(Event(os.path.join(self.path, name), what))


class Source(Protocol):
    """The system's file events."""

    watches_inodes: bool

    def subscribe(self, subscription: Interest) -> None:
        """Watches whatever is now at its path. Raises OSError if that cannot be done."""

    def unsubscribe(self, subscription: Interest) -> None: ...

    def plan_for(self, repositories: int) -> None:
        """Says how many repositories share the source."""

    def is_alive(self) -> bool: ...

    def close(self) -> None: ...


class Watches:
    """One listener's watches, renewed by each scan as it goes. New ones are set before old ones drop."""

    def __init__(self, source: Source, listener: Listener) -> None:
        self.problem = ""  # why some place is not watched, if one is not
        self._new_problem = ""
        self.files: list[str] = []
        self._source, self._listener = source, listener
        self._subscriptions: dict[str, Interest] = {}
        self._renewed: dict[str, set[str] | None] = {}

    def begin(self) -> None:
        self._new_problem, self.files, self._renewed = "", [], {}

    def end(self) -> None:
        for path in self._subscriptions.keys() - self._renewed.keys():
            self._source.unsubscribe(self._subscriptions.pop(path))
        for path, names in self._renewed.items():
            self._subscriptions[path].names = None if names is None else one_copy_of(frozenset(names))
        self._renewed, self.problem = {}, self._new_problem

    def clear(self) -> None:
        self.begin()
        self.end()

    def name_in_folder(self, path: str) -> None:
        folder, name = os.path.split(path)
        # The nearest folder that exists will report the arrival of the rest.
        while name and not self._renew(folder, name, is_folder=True):
            folder, name = os.path.split(folder)

    def whole_folder(self, path: str) -> None:
        self._renew(path, None, is_folder=True)

    def file(self, path: str, role: Role) -> None:
        if role != "pointer":
            self.files.append(path)
        if not (self._source.watches_inodes and self._renew(path, None, is_folder=False)) and role == "pointer":
            self.name_in_folder(path)

    def follow_replaced(self, path: str) -> None:
        """Watch the new file at a path that the last scan watched, without a further scan."""
        if path in self._subscriptions:
            self._renew(path, None, is_folder=False)
            self._renewed = {}

    def _renew(self, path: str, name: str | None, *, is_folder: bool) -> bool:
        """Set or keep one watch. Return False if nothing of that type is there."""
        subscription = self._subscriptions.get(path) or Interest(self._listener, path, is_folder=is_folder)
        if name is None:
            subscription.names = None
        elif subscription.names is not None and name not in subscription.names:
            subscription.names |= {name}
        if path not in self._renewed:
            subscription.is_folder = is_folder
            try:
                self._source.subscribe(subscription)
            except (FileNotFoundError, NotADirectoryError):
                return False
            except OSError as error:
                self.problem = self._new_problem = error.strerror or str(error)
            self._subscriptions[path], self._renewed[path] = subscription, set()
        if name is None:
            self._renewed[path] = None
        elif (names := self._renewed[path]) is not None:
            names.add(name)
        return True
