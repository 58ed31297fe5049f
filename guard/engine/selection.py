"""Gathers the baselines that a command applies to. One that is damaged is reported, never passed over."""

import os
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, TypeVar

from guard.core.errors import DamagedStoreError, GuardError, NotProtectedError, UsageError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo, is_within
from guard.core.text.redact import safe_text
from guard.engine.inspection import inspect, locate_or_fail, not_protected, require_store_in_sight
from guard.git import locate
from guard.store.store import USER, Store

Result = TypeVar("Result")
# Whether the global config alone will do, outside any repository or in an unprotected one that holds it.
OrGlobal = Literal["never", "if it has findings", "always"]


class DamagedBaseline(NamedTuple):
    """A baseline that is in the store but cannot be trusted. Its gate refuses every commit."""

    repo_id: str
    repo: Repo | None  # None if nothing is left to tell which one it was
    error: GuardError


class Selection(NamedTuple):
    """The baselines that a command applies to. That of the global config comes last."""

    baselines: list[Baseline]
    damaged: list[DamagedBaseline]

    @classmethod
    def of(cls, *baselines: Baseline) -> "Selection":
        return cls(list(baselines), [])

    @property
    def errors(self) -> list[GuardError]:
        return [damaged.error for damaged in self.damaged]

    @property
    def repos(self) -> list[Repo]:
        """The repositories, also those whose baseline is damaged. The global config is none."""
        repos = (each.repo for each in self.baselines), (each.repo for each in self.damaged)
        return [repo for group in repos for repo in group if repo and not repo.is_user]

    def require_sound(self) -> list[Baseline]:
        """Return the baselines, or raise the first damage."""
        if self.damaged:
            raise self.damaged[0].error
        return self.baselines

    def apply(self, action: Callable[[Baseline], Result]) -> tuple[list[Result], list[GuardError]]:
        """The results, and the errors of the damaged and the failed. One repository's error stops no other."""
        results, errors = [], self.errors
        for baseline in self.baselines:
            try:
                results.append(action(baseline))
            except (GuardError, OSError) as error:
                errors.append(error_in(baseline.repo, error))
        return results, errors


def select(store: Store, path: str = ".", *, everything: bool = False, or_global: OrGlobal = "never") -> Selection:
    """Select by a command's PATH or `--all`. Raise NotProtectedError where the selection would be empty."""
    if not everything:
        try:
            return _select_at(store, path)
        except NotProtectedError:
            user = select_ids(store, [] if or_global == "never" else [USER])
            if not any(_is_meant(store, baseline, path, or_global) for baseline in user.baselines):
                raise
            return user
    if path != ".":
        raise UsageError("--all means every repository, so it takes no PATH.", "Leave one of them out.")
    selection = select_all(store)
    if not (selection.baselines or selection.damaged):
        require_store_in_sight(store)
        raise NotProtectedError("No repository is protected.", "In one, run: guard protect")
    return selection


def select_all(store: Store) -> Selection:
    """Select every baseline, of which there may be none."""
    return select_ids(store, [*(name for name in store.baselines.names() if name != USER), USER])


def baselines_at(store: Store, path: str, or_global: OrGlobal = "never") -> list[Baseline]:
    """Raises the error of the first that is damaged."""
    return select(store, path, or_global=or_global).require_sound()


def _is_meant(store: Store, user: Baseline, path: str, or_global: OrGlobal) -> bool:
    """Whether the command is meant for the global config, and not for another repository or a named folder."""
    here = locate.locate(path)
    folder = here.checkout if here else os.path.realpath(path)
    is_meant = (here is None and path == ".") or any(is_within(file, folder) for file in user.snapshot.entries)
    return is_meant and (or_global == "always" or bool(inspect(store, user).findings))


def _select_at(store: Store, path: str) -> Selection:
    """The repository's baseline and the user's. Outside any repository, a whole-file baseline of the user's."""
    user = select_ids(store, [USER])
    may_guard_all_keys = user.damaged or any(baseline.policy.all_keys for baseline in user.baselines)
    if may_guard_all_keys and os.path.exists(path) and locate.locate(path) is None:
        return user
    repo = locate_or_fail(store, path).repo
    own = select_ids(store, [repo.id])
    if not (own.baselines or own.damaged):
        raise not_protected(store, repo)
    return Selection(own.baselines + user.baselines, own.damaged + user.damaged)


def select_ids(store: Store, repo_ids: Iterable[str]) -> Selection:
    """Those of these repositories that are protected."""
    selection = Selection([], [])
    for repo_id in repo_ids:
        try:
            if baseline := store.baseline(repo_id):
                selection.baselines.append(baseline)
        except DamagedStoreError as error:
            selection.damaged.append(DamagedBaseline(repo_id, _repo_named_in_head(store, repo_id), error))
    return selection


def _repo_named_in_head(store: Store, repo_id: str) -> Repo | None:
    # A head is not signed, but an id is the digest of its git directory, so a wrong path cannot match.
    if repo_id == USER:
        return Repo("", os.path.realpath(os.path.expanduser("~")))
    head = store.baselines.head(repo_id)
    if head is None:
        return None
    candidates = [Repo(f"{head.label}/.git", head.label), Repo(head.label)]
    if os.path.isfile(f"{head.label}/.git") and (location := locate.locate(head.label)):
        candidates.append(location.repo)
    return next((repo for repo in candidates if repo.id == repo_id), None)


def error_in(repo: Repo, error: GuardError | OSError) -> GuardError:
    """Return the error as one of guard's, which says what repository it was about."""
    if isinstance(error, GuardError):
        return error
    file = f"{error.filename}: " if error.filename else ""
    fix = "Check that you may use it and that its disk works and has room; then try again."
    return GuardError(safe_text(f"In {repo.path}: {file}{error.strerror or error}."), fix)
