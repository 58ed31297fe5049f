"""The health checks of one repository and each of its worktrees."""

import os
import re
import time
from collections.abc import Iterator
from functools import cached_property, partial

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.facts import config_of
from guard.core.model.snapshot import CONFIG_ROLES, COVERS, SMALL_FILE_BYTES, Entry
from guard.core.records.journal_text import count
from guard.core.rules.agents_commit import CHECKING_HOOKS
from guard.core.rules.checks import Fault
from guard.core.rules.gate import CHAINED_HOOKS
from guard.core.rules.hooks import manager_of
from guard.core.syntax.keys import Item, is_only_a_boolean
from guard.core.text.redact import escape, safe_key, safe_text
from guard.core.text.shell import quote
from guard.engine.check import check
from guard.engine.checkout_checks import CheckoutChecks
from guard.engine.gate_coverage import Checkout, checkouts_of, gate_gaps
from guard.engine.inspection import look_again_if_unsettled
from guard.engine.project_checks import HookReader, broken_checks, explain
from guard.engine.selection import Selection
from guard.engine.verify import pruned_worktree_at
from guard.gate.install import why_gate_cannot_check
from guard.git.committed import Committed
from guard.git.lfs import has_lfs_objects
from guard.git.locate import git_dir_named_by, is_pruned
from guard.git.shared_state import SharedState, read_shared_state
from guard.store.notices import load_noticed
from guard.store.open_findings import load_seen
from guard.store.store import Store
from guard.store.workspace_records import Records
from guard.system.files import names_in, read_or_empty
from guard.system.paths import Mounts

_STALE_LOCK_SECONDS = 2
_MISSING: tuple[Fault, ...] = ("out of sight", "no husky files")
# A password, or a user name that looks like a token: long, with a digit, and not the name of an organisation.
_URL_WITH_SECRET = r"://[^/\s:@]*:[^/\s@$]+@|https?://(?=[\w-]*\d)([\w-]{20,})@(?!\S*\1)"
_SECRET_NAME = r"(?:password|passwd|smtppass|\.pass|token|secret|apikey)$"


class Examined:
    """One repository, inspected once for all the checks."""

    def __init__(self, store: Store, baseline: Baseline) -> None:
        """Raise GuardError if it cannot be inspected."""
        report = check(store, Selection.of(baseline)).with_each(partial(look_again_if_unsettled, store))
        (inspection,) = report.require_sound().inspections
        self.baseline, self.snapshot, self.findings, self.facts = inspection
        self.store, self.repo, self._inspection = store, baseline.repo, inspection

    @cached_property
    def checkouts(self) -> list[Checkout]:
        return [] if self.repo.is_user else list(checkouts_of(self.repo, self.snapshot))

    @cached_property
    def broken_checks(self) -> list[tuple[Fault | None, str, GuardError]]:
        """Return the checks that cannot run, each with the folder that git reads there."""
        hooks = HookReader(self.repo)
        broken = broken_checks(self.checkouts, hooks)
        return [(each.fault, where[0].hooks.folder, explain(each, where, hooks)) for each, where in broken]

    @cached_property
    def unchecked_checkouts(self) -> list[GuardError]:
        """Return one problem for each checkout whose commits or pushes would miss a check that it should have."""
        problems = []
        for checkout in self.checkouts if self.repo.primary else ():
            git_dir = git_dir_named_by(checkout.path) or self.repo.git_dir
            committed = Committed(self.repo.git_dir, checkout.path, git_dir, f"{git_dir}/index")
            checks = CheckoutChecks(self._inspection, self.repo, checkout, CHECKING_HOOKS, committed)
            if missing := next(checks.missing(os.environ), None):
                problems.append(GuardError(f"In {escape(checkout.path)}, {missing.why}", missing.instead))
        return problems

    @cached_property
    def shared_state(self) -> SharedState:
        return read_shared_state(self.repo)

    def items(self) -> Iterator[tuple[str, Entry, Item]]:
        for path, entry in self.snapshot.entries.items():
            if entry.role in CONFIG_ROLES:
                yield from ((self.repo.absolute(path), entry, item) for item in config_of(entry, self.facts) or ())


def findings(it: Examined) -> Iterator[GuardError]:
    if it.findings:
        name = "Your global git config" if it.repo.is_user else escape(it.repo.path)
        fix = "See them with: guard " + ("verify --all" if it.repo.is_user else f"diff {quote(it.repo.path)}")
        yield GuardError(f"{name} has {count(len(it.findings), 'finding')}.", fix)


def hooks(it: Examined) -> Iterator[GuardError]:
    for checkout in it.checkouts:
        folder = checkout.hooks.folder
        if not os.path.isdir(folder) and (checkout.hooks.is_chosen or os.path.lexists(folder)):
            fix = "Create that folder, or correct or unset core.hooksPath."
            if folder.endswith("/.husky/_"):
                fix = f"Have husky create it: cd {quote(checkout.path)} && npm install"
            yield GuardError(f"No hook files run in {escape(checkout.path)}: {safe_text(folder)} is no folder.", fix)
    yield from (error for fault, _, error in it.broken_checks if fault not in _MISSING)


def missing_hooks(it: Examined) -> Iterator[GuardError]:
    """Yield the hooks that a checkout lacks. `hooks` tells of a checkout that has no folder at all."""
    for fault, folder, error in it.broken_checks:
        if fault in _MISSING and os.path.isdir(folder):
            yield error
    if not any(fault in _MISSING for fault, _, _ in it.broken_checks):
        yield from it.unchecked_checkouts


def notices(it: Examined) -> Iterator[GuardError]:
    if it.repo.is_user:
        return
    noticed, seen = load_noticed(it.store, it.repo), load_seen(it.store, it.baseline)
    known = (tree.root for snapshot in (it.baseline.snapshot, seen) if snapshot for tree in snapshot.worktrees.values())
    recorded = (record.path for record in Records(it.store).of(it.repo))
    for path in sorted(filter(None, {*known, *recorded, *noticed.forgotten})):
        if is_pruned(it.repo, path) and (error := pruned_worktree_at(path)):
            yield error
    for notice in noticed.notices:
        if notice.event != "pruned" and notice.lasts(it.repo, it.shared_state):
            yield GuardError(f"In {escape(it.repo.path)}, {notice.detail}.", notice.fix)


def global_coverage(it: Examined) -> Iterator[GuardError]:
    if missing := it.baseline.not_covered:
        cause = f"Since the upgrade, these are not guarded yet: {'; '.join(COVERS[cover] for cover in missing)}."
        yield GuardError(cause, "At a terminal of your own, run: guard install")


def lfs_upload(it: Examined) -> Iterator[GuardError]:
    if it.repo.is_user or not has_lfs_objects(it.repo):
        return
    for checkout in it.checkouts:
        hook = f"{checkout.hooks.folder}/pre-push"
        files = (
            hook,
            f"{hook}.legacy",
            it.repo.absolute(f"{CHAINED_HOOKS}/pre-push"),
            f"{checkout.path}/.husky/pre-push",
        )
        texts = [read_or_empty(path, SMALL_FILE_BYTES, follow=True) for path in files]
        is_run = any(b"lfs" in text for text in texts) or "lfs" in repr(checkout.hooks.keys)
        # Git-lfs installs a missing hook by itself, and lefthook uploads without one.
        if texts[0] and not is_run and manager_of(texts[0]) != "lefthook":
            fix = 'Add to that hook: git lfs pre-push "$@"'
            yield GuardError(f"Pushes upload no LFS objects: {safe_text(hook)} does not run git-lfs.", fix)


def gate_problems(it: Examined) -> Iterator[GuardError]:
    if it.baseline.policy.gate == "off":
        return
    yield from gate_gaps(it.repo, it.snapshot)
    if error := why_gate_cannot_check(it.store, it.baseline):
        yield error


def leads_into_worktree(it: Examined) -> Iterator[GuardError]:
    """Shared things only: a worktree's own config may well name the worktree."""
    roots = sorted((tree.root for tree in it.snapshot.worktrees.values() if tree.root), key=len, reverse=True)
    if not roots:
        return
    named = re.compile(f"({'|'.join(map(re.escape, roots))})(?![\\w.-])")
    texts = [
        (f"{key} in {path}", value or "", "Point it at the primary checkout, or unset it.")
        for path, entry, (key, value) in it.items()
        if not entry.scope.startswith("worktrees/")
    ]
    for path, entry in it.snapshot.entries.items():
        if entry.role in ("hook", "gate") and not entry.scope and not it.snapshot.worktree_holding(path):
            content = it.facts.content(entry) if entry.kind == "file" and entry.size <= SMALL_FILE_BYTES else b""
            manager = manager_of(content)
            fix = f"In the primary checkout, run: guard allow -- {manager} install"
            fix = fix if manager else "Point it at the primary checkout."
            texts.append((it.repo.absolute(path), entry.target or os.fsdecode(content), fix))
    for what, text, fix in texts:
        if found := named.search(text):
            yield GuardError(
                f"{safe_text(what)} names the worktree {escape(found[1])}, and will break when it goes.", fix
            )


def stale_locks(it: Examined) -> Iterator[GuardError]:
    configs = (it.repo.absolute(path) for path, entry in it.snapshot.entries.items() if entry.role in CONFIG_ROLES)
    for lock in (path + ".lock" for path in configs):
        if _is_stale(lock):
            fix = f"If no git command is running: rm {quote(lock)}"
            yield GuardError(f"{safe_text(lock)} stays, so git cannot change that config.", fix)


def _is_stale(lock: str) -> bool:
    # Git holds its lock for milliseconds, so a young one is given time to go.
    deadline = time.monotonic() + _STALE_LOCK_SECONDS
    while True:
        try:
            info = os.lstat(lock)
        except OSError:
            return False
        age = time.time() - info.st_mtime
        if age >= _STALE_LOCK_SECONDS or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    if info.st_size == 0 and _is_held_by_a_sandbox(lock):
        return False
    return abs(age) >= _STALE_LOCK_SECONDS


def _is_held_by_a_sandbox(lock: str) -> bool:
    """Claude Code's puts an empty file there and mounts over it, for as long as a call runs."""
    return any(lock in Mounts.of(int(pid)).roots for pid in names_in("/proc") if pid.isdigit())


def credentials(it: Examined) -> Iterator[GuardError]:
    for path, _, (key, value) in it.items():
        is_header = key.endswith("extraheader") and re.match(r"(?i)\s*(?:authorization|[\w-]*token):", value or "")
        is_secret = re.search(_SECRET_NAME, key) and not is_only_a_boolean(value)
        if not it.repo.is_user and (is_header or is_secret or re.search(_URL_WITH_SECRET, f"{key} {value}")):
            yield GuardError(
                f"{safe_key(key)} in {safe_text(path)} holds a credential, which every worktree can read.",
                "Replace the credential, and keep the new one in a helper: git help credentials",
            )


def missing_gate(it: Examined) -> Iterator[GuardError]:
    if not it.repo.is_user and it.baseline.policy.gate == "off":
        fix = f"Run: guard protect --gate refuse {quote(it.repo.path)}"
        yield GuardError(f"{escape(it.repo.path)} has no gate before commits and pushes.", fix)
