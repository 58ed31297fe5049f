"""The notices of one repository that may still last, and the worktrees that git has forgotten."""

import time
from typing import Literal, NamedTuple

from guard.core.model.snapshot import Repo
from guard.git import locate
from guard.git.shared_state import SharedState
from guard.store.store import Store

NoticeEvent = Literal["shallow", "partial", "sparse", "replace", "stash", "pruned"]

_MOST_KEPT = 100
# By then it is how the owner wants it. Whoever popped a stash has long used it.
_LASTS_SECONDS, _STASH_LASTS_SECONDS = 30 * 86_400, 86_400


class Notice(NamedTuple):
    """A change to shared state outside the surface. Its text is already redacted and escaped."""

    event: NoticeEvent
    subject: str  # a remote, an object or a worktree's path
    detail: str
    fix: str
    time: float

    def lasts(self, repo: Repo, state: SharedState) -> bool:
        if self.event == "pruned":
            return locate.is_pruned(repo, self.subject)
        is_so = {
            "shallow": state.is_shallow,
            "partial": self.subject in state.promisors,
            "sparse": state.is_sparse,
            "replace": self.subject in state.replaced,
            "stash": self.subject not in state.stashes,
        }[self.event]
        return is_so and time.time() - self.time < (_STASH_LASTS_SECONDS if self.event == "stash" else _LASTS_SECONDS)


class Noticed(NamedTuple):
    """What the watcher has noted of one repository."""

    notices: list[Notice]
    forgotten: dict[str, str]  # by path, the last HEAD of each worktree whose git directory has gone


def load_noticed(store: Store, repo: Repo) -> Noticed:
    body = store.notices.load_if_sound(repo.id) or {"notices": [], "forgotten": []}
    return Noticed([Notice(**fields) for fields in body["notices"]], dict(body["forgotten"]))


def save_noticed(store: Store, repo: Repo, noticed: Noticed) -> None:
    notices = [notice._asdict() for notice in noticed.notices[-_MOST_KEPT:]]
    store.notices.save(repo.id, {"notices": notices, "forgotten": list(noticed.forgotten.items())[-_MOST_KEPT:]})
