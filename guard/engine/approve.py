"""The one approval: warn, ask, and sign. Nothing else signs or retires a baseline.

A command works out a `Request`, shows it, and hands it to `approve`. What is signed is what the request holds.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, GuardError
from guard.core.model.baseline import Baseline, Identity, Policy
from guard.core.model.finding import Finding, worst
from guard.core.model.snapshot import Entry, Repo, Snapshot
from guard.core.records.journal_entry import JournalEntry
from guard.core.rules.gate import VERDICT_FILE
from guard.core.syntax.keys import chooses_hooks
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.accept import keep_later_edits
from guard.engine.accept_settings import SettingsEdit, sign_settings
from guard.engine.apply import keep_contents, repeat_until_done, write_plan
from guard.engine.approver import Approver
from guard.engine.gate_coverage import checkouts_of
from guard.engine.inspection import Inspection
from guard.engine.project_checks import HookReader, broken_checks, explain
from guard.engine.proposal import Edit, Proposal, no_edit
from guard.engine.protect import is_gone, user_repo
from guard.engine.restore import finish_interrupted_work
from guard.engine.selection import select_all
from guard.git import locate
from guard.git.config_lock import Attempts, RacedError
from guard.git.facts import RepoFacts
from guard.git.places import Places
from guard.git.scan import capture_for_approval
from guard.store.heartbeat import older_watcher
from guard.store.incidents import MAX_LISTED_FINDINGS, Incident, alerted_incidents, describe_failure, was_alerted
from guard.store.passes import Passes
from guard.store.store import Store, journalled_approval
from guard.system.files import remove_if_there
from guard.system.terminal import Screen

_MOST_REMEMBERED = 200


class Refused(NamedTuple):
    """The incident of a refused command."""

    repo: Repo
    entry: JournalEntry


class Request(NamedTuple):
    """What one command wants approved."""

    command: str  # as the journal names it
    proposals: Sequence[Proposal] = ()
    settings: SettingsEdit | None = None
    incident: Incident | None = None  # the one that the proposals bring back
    refused: Refused | None = None  # a command to let through once
    question: str = ""
    question_after_a_warning: str = ""  # for a request that otherwise needs none
    is_answered: bool = False  # the caller has warned and asked in its own way
    # A first protection has no key before the answer, and its gate names that key.
    make_keys: Callable[[Store], None] | None = None
    with_gates: Callable[[Sequence[Proposal]], Iterable[Proposal]] = iter


def approve(approver: Approver, request: Request, screen: Screen | None = None) -> None:
    """Raise RefusedError, with nothing changed, unless the answer is yes."""
    store, screen = approver.store, screen or Screen(sys.stdout)
    if not request.is_answered:
        _warn_and_ask(approver, request, screen)
    if request.make_keys:
        request.make_keys(store)
    if request.settings:
        sign_settings(store, request.settings, approver.key, request.command)
    if request.refused:
        _sign_pass(store, request.refused, approver.key())
    if not request.proposals:
        return

    key = approver.key()
    fields = {"command": request.command}
    if request.incident:
        fields["incident"] = request.incident.entry["id"]
        for entry in keep_later_edits(store, request.incident):
            screen.say(f"Kept the later edits that it replaces. See them: guard diff {entry['id']}")
    for proposal in request.with_gates(request.proposals):
        _sign(store, proposal, key, **{**fields, **proposal.entry})
        if proposal.moved_from:
            store.retire_baseline(proposal.moved_from, key)
    if request.command != "install" and (older := older_watcher(store)):
        screen.say(f"{older.cause} {older.fix}", "yellow")


def _sign_pass(store: Store, refused: Refused, key: Ed25519PrivateKey) -> None:
    repo, entry = refused
    detail = f"let the command of incident {entry['id']} through once"
    with journalled_approval(store, "accept", repo=repo, incident=entry["id"], detail=detail):
        Passes(store, repo).grant(entry["command_id"], entry["rule"], key)


def _warn_and_ask(approver: Approver, request: Request, screen: Screen) -> None:
    has_warned = warn_of_broken_checks(approver.store, screen, request.proposals)
    if request.question:
        approver.confirm(request.question)
    elif has_warned and request.question_after_a_warning:
        approver.confirm(request.question_after_a_warning)


def warn_of_broken_checks(store: Store, screen: Screen, proposals: Sequence[Proposal]) -> bool:
    """Say which of the project's checks could not run after this approval. Return whether there is any."""
    users = [proposal for proposal in proposals if proposal.candidate.repo.is_user]
    affected: dict[str, tuple[Baseline, list[Proposal]]] = {}
    if any(_is_about_hooks(finding) for proposal in users for finding in proposal.shown):
        affected = {each.repo.id: (each, users) for each in select_all(store).baselines if not each.repo.is_user}
    for proposal in proposals:
        if not proposal.candidate.repo.is_user:
            affected[proposal.candidate.repo.id] = proposal.candidate, [*users, proposal]
    warnings = [warning for each in affected.values() for warning in _warnings(store, *each)]
    for warning in warnings:
        screen.say(f"{warning.cause}\n  {warning.fix}", "yellow")
    return bool(warnings)


def warn_before_keeping(store: Store, screen: Screen, inspections: Iterable[Inspection]) -> None:
    """Give the same warning about findings that are not proposed yet, since they may be undone instead."""
    proposals = [
        Proposal(each.baseline._replace(snapshot=each.snapshot), each.baseline.digest, each.findings, each.facts)
        for each in inspections
    ]
    warn_of_broken_checks(store, screen, proposals)


def _is_about_hooks(finding: Finding) -> bool:
    if finding.key:
        return chooses_hooks(finding.key)
    return any(isinstance(side, Entry) and side.role == "hook" for side in (finding.old, finding.new))


def _warnings(store: Store, baseline: Baseline, proposals: Sequence[Proposal]) -> Iterator[GuardError]:
    repo = baseline.repo
    before, after = HookReader(repo), HookReader(repo)
    for proposal in proposals:
        before.assume("old", proposal.candidate.repo, proposal.shown, proposal.facts)
        after.assume("new", proposal.candidate.repo, proposal.shown, proposal.facts)
    try:
        for check, where in broken_checks(list(checkouts_of(repo, baseline.snapshot)), after, before):
            yield explain(check, where, after, _putting_back(store, check.source, before.entry(check.source)))
    except GuardError as error:
        cause = f"Cannot tell whether the hooks of {escape(repo.path)} will run. {error.cause}"
        yield GuardError(cause, f"Run: guard doctor {quote(repo.path)}")


def _putting_back(store: Store, path: str, approved: Entry | None) -> str:
    if approved is None:
        return ""
    if approved.kind == "link":
        return f"ln -s {quote(approved.link or approved.target)} {quote(path)}"
    return f"install -m 755 {quote(store.contents.path(approved.digest))} {quote(path)}"


def _sign(store: Store, proposal: Proposal, key: Ed25519PrivateKey, **fields: Any) -> None:
    """Journal, sign, then edit: a guard killed before the edit leaves findings that `restore` completes."""
    candidate, repo = proposal.candidate, proposal.candidate.repo
    for path, entry in candidate.snapshot.entries.items():
        if entry.kind == "file":
            store.contents.keep(entry, repo.absolute(path), proposal.facts.fresh)
    with store.locks.hold(repo.id):
        latest = store.baseline(repo.id) if proposal.replaces else None
        if (latest.digest if latest else "") != proposal.replaces:
            raise GuardError(f"Another approval changed {escape(repo.path)} meanwhile.", "Run the command again.")
        if not repo.is_user:
            candidate = candidate._replace(identity=locate.give_identity(repo.git_dir))
        findings = [finding.to_json() for finding in proposal.shown[:MAX_LISTED_FINDINGS]]
        fields = {"repo": repo, "findings": findings} | fields
        if latest and proposal.shown:
            candidate = _remembering_what_it_replaces(candidate, proposal.shown)
        if latest and proposal.shown and candidate.policy == latest.policy:
            fields = _weight_of_the_news(store, proposal, fields.get("incident")) | fields
        baseline = store.save_baseline(
            candidate, key, around=lambda digest: journalled_approval(store, baseline=digest, **fields)
        )
        if proposal.edit is not no_edit:
            _write_edit(store, baseline, proposal.edit, proposal.facts.fresh)
        approved = {finding.fingerprint for finding in proposal.shown}
        store.lost_writes.remove_approved(repo.id, fields.get("incident"), approved)


def _remembering_what_it_replaces(candidate: Baseline, shown: list[Finding]) -> Baseline:
    replaced = (finding.fingerprint_before for finding in shown if finding.change == "changed")
    states = tuple(dict.fromkeys((*candidate.snapshot.approved_before, *replaced)))[-_MOST_REMEMBERED:]
    return candidate._replace(snapshot=candidate.snapshot._replace(approved_before=states))


def _weight_of_the_news(store: Store, proposal: Proposal, incident: str | None) -> dict[str, Any]:
    """Return an approval's severity, which is that of its findings, and the alerted incidents that it settles."""
    is_alerted = incident and was_alerted(store, incident)
    settles = [incident] if is_alerted else alerted_incidents(store, proposal.candidate.repo, proposal.shown)
    return {"severity": worst(f.severity for f in proposal.shown), **({"settles": settles} if settles else {})}


def _write_edit(store: Store, baseline: Baseline, edit: Edit, at_hand: dict[str, bytes] | None = None) -> None:
    """Write the edit to disk. The caller holds the repository's lock."""

    def attempt(inspection: Inspection, attempts: Attempts) -> bool:
        inspection.facts.fresh |= at_hand or {}
        entries = inspection.snapshot.entries
        plan = {
            path: entry
            for path, entry in edit(inspection.snapshot, inspection.facts).items()
            if (entry and entry.state) != (entries[path].state if path in entries else None)
        }
        unkept = keep_contents(store, inspection, inspection.snapshot, plan)
        store.note_restore(baseline.repo.id)  # until the edit lands, the watcher sees it as a finding
        failures = write_plan(store, inspection, plan, unkept, attempts=attempts).failed
        for path, error in failures.items():
            if not isinstance(error, RacedError):
                cause = f"Cannot write {safe_text(baseline.repo.absolute(path))}: {describe_failure(error)}."
                raise GuardError(cause, "Remove the obstacle, then run: guard restore")
        return not failures

    if not repeat_until_done(store, baseline, attempt):
        raise GuardError(f"{escape(baseline.repo.path)} kept changing while guard wrote to it.", "Run: guard restore")


def unprotect(approver: Approver, repo: Repo, take_out: Edit) -> None:
    """Retire a baseline, sound or not. `take_out` removes what guard put into the repository."""
    store, key = approver.store, approver.key()
    with store.locks.hold(repo.id), journalled_approval(store, "unprotect", repo=repo):
        baseline = None
        with suppress(DamagedStoreError):  # its gate has to come out all the same
            baseline = store.baseline(repo.id)
        if locate.is_git_dir(repo.git_dir) and not (baseline and is_gone(baseline)):
            if baseline:
                finish_interrupted_work(store, baseline)  # nothing will do it later
            try:
                _write_edit(
                    store,
                    _sign_edit(store, baseline, take_out, key) if baseline else _as_it_stands(store, repo),
                    take_out,
                )
            except DamagedStoreError:
                _write_edit(store, _as_it_stands(store, repo), take_out)
        store.retire_baseline(repo, key)
        if baseline and not repo.is_user and not is_gone(baseline):
            with suppress(OSError):  # a token that is left does nothing
                locate.remove_identity(repo.git_dir)
                for scope in ("", *baseline.snapshot.worktrees, *baseline.snapshot.submodules):
                    remove_if_there(repo.absolute(scope + VERDICT_FILE))
                Passes(store, repo).remove()


def edit_unsigned(approver: Approver, repo: Repo, edit: Edit) -> None:
    """Edit a repository whose baseline is damaged. That stays as it is, for `guard protect` to sign afresh."""
    approver.key()
    with approver.store.locks.hold(repo.id):
        _write_edit(approver.store, _as_it_stands(approver.store, repo), edit)


def unprotect_global_config(approver: Approver, *, is_asked_for: bool) -> None:
    """Retire the user's baseline. Unasked, that is part of unprotecting the last repository, which has the alert."""
    store, key = approver.store, approver.key()
    if is_asked_for:
        entry = journalled_approval(store, "unprotect --user")
    else:
        entry = journalled_approval(store, "unprotect", detail="the global git config", alert=False, part=True)
    with entry:
        store.retire_baseline(user_repo(), key)


def _sign_edit(store: Store, baseline: Baseline, edit: Edit, key: Ed25519PrivateKey) -> Baseline:
    """Sign the edited baseline, so that `restore` completes the edit of a guard that is killed in it."""
    facts = RepoFacts(baseline.repo, store.contents.read)
    if not (plan := edit(baseline.snapshot, facts)):
        return baseline
    for path, entry in plan.items():
        if entry and entry.kind == "file":
            store.contents.keep(entry, baseline.repo.absolute(path), facts.fresh)
    edited = baseline._replace(snapshot=baseline.snapshot.with_plan(plan), policy=baseline.policy._replace(gate="off"))
    return store.save_baseline(edited, key)


def _as_it_stands(store: Store, repo: Repo) -> Baseline:
    """Return an unsigned baseline, which only tells where to look."""
    snapshot = Snapshot({})
    with suppress(GuardError):  # the gate's usual places are still looked at
        snapshot = capture_for_approval(Places(RepoFacts(repo, store.contents.read), snapshot))
    return Baseline(repo, Identity(), Policy(), snapshot)
