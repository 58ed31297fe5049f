"""Tells a person, before they approve, which of the project's checks could not run afterwards."""

from collections.abc import Iterator, Sequence

from guard.cli.common import out
from guard.core.config.keys import chooses_hooks
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.gate_coverage import checkouts_of
from guard.engine.project_checks import HookReader, broken_checks, explain
from guard.engine.proposal import Proposal
from guard.engine.selection import select_all
from guard.store.store import Store


def warn_of_broken_checks(store: Store, proposals: Sequence[Proposal]) -> bool:
    """Returns whether there is any."""
    users = [proposal for proposal in proposals if proposal.candidate.repo.is_user]
    affected: dict[str, tuple[Baseline, list[Proposal]]] = {}
    if any(_is_about_hooks(finding) for proposal in users for finding in proposal.shown):
        affected = {each.repo.id: (each, users) for each in select_all(store).baselines if not each.repo.is_user}
    for proposal in proposals:
        if not proposal.candidate.repo.is_user:
            affected[proposal.candidate.repo.id] = proposal.candidate, [*users, proposal]
    warnings = [warning for each in affected.values() for warning in _warnings(store, *each)]
    for warning in warnings:
        out.say(f"{warning.cause}\n  {warning.fix}", "yellow")
    return bool(warnings)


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
