from collections.abc import Callable

import click

from guard.cli.common import is_incident_id, name_of, out, yes_option
from guard.cli.settings_review import accept_settings
from guard.core.baseline import AllowRule
from guard.core.errors import UsageError
from guard.core.journal_text import count
from guard.core.redact import escape
from guard.core.shell import quote
from guard.gate.install import with_same_gate
from guard.protection.accept import (
    keep_later_edits,
    later_edits,
    left_behind,
    propose_bringing_back,
    propose_without_allow_rule,
    with_allow_rule,
)
from guard.protection.approval import Approval
from guard.protection.proposal import Proposal, propose, sign
from guard.protection.report import show_findings
from guard.protection.selection import baselines_at
from guard.store.incidents import Incident, load_incident
from guard.store.open_findings import load_open_findings
from guard.store.store import Store


@click.command("accept", short_help="Approve findings, or bring a reverted change back.")
@click.argument("target", metavar="[ID or PATH]", default=".", type=click.Path())
@yes_option
@click.option("--always", metavar="GLOB", multiple=True, help="Also allow later changes to these keys or paths.")
@click.option("--forget", metavar="GLOB", help="Remove an allow rule.")
@click.option("--settings", is_flag=True, help="Approve an edit of config.toml.")
def command(target: str, yes: bool, always: tuple[str, ...], forget: str | None, settings: bool) -> None:
    """Show the findings at PATH and sign exactly what was shown. With ID, approve that incident's
    change, and bring it back if it was reverted.

    An allow rule lets a critical item through only with the value or content that it has now.

    \b
    Examples:
      guard accept
      guard accept 3fa9c01b7e
      guard accept --always 'pull.*'
    """
    if (settings and (always or forget or target != ".")) or (forget and always):
        raise UsageError("--settings and --forget each stand alone.", "See: guard accept --help")
    store = Store()
    incident = load_incident(store, target) if is_incident_id(target) else None
    words = "--settings" if settings else "" if target == "." else quote(target)
    approval = Approval(store, f"accept {words}".rstrip(), yes=yes)
    if settings:
        accept_settings(store, approval)
    elif forget:
        _forget_rule(store, approval, target, forget)
    elif incident:
        _accept_incident(store, approval, incident, always)
    else:
        proposals = [propose(store, baseline, lambda finding: True) for baseline in baselines_at(store, target)]
        review_and_sign(store, approval, proposals, always)


def _accept_incident(store: Store, approval: Approval, incident: Incident, always: tuple[str, ...]) -> None:
    proposal = propose_bringing_back(store, incident)
    for error in left_behind(incident):
        out.say(f"{error.cause} {error.fix}", "yellow")
    if (later := later_edits(store, incident)).findings:
        out.say("These later edits would be replaced, and kept as an incident of their own:", "yellow")
        show_findings(out, later.findings, diffs_from=later.facts)

    def keep_what_is_replaced() -> None:
        for entry in keep_later_edits(store, incident):
            out.say(f"Kept the later edits. See them: guard diff {entry['id']}")

    review_and_sign(
        store, approval, [proposal], always, once_approved=keep_what_is_replaced, incident=incident.entry["id"]
    )
    store.journal.mark_reviewed([incident.entry["id"]])


def review_and_sign(
    store: Store,
    approval: Approval,
    proposals: list[Proposal],
    globs: tuple[str, ...] = (),
    *,
    command: str = "accept",
    once_approved: Callable[[], None] = lambda: None,
    **fields: str,
) -> None:
    added: list[list[str]] = [[] for _ in proposals]
    for glob in globs:
        matched = [n for n, proposal in enumerate(proposals) if any(map(AllowRule(glob).names, proposal.shown))]
        for n in matched or [0]:
            proposals[n] = with_allow_rule(proposals[n], glob)
            added[n].append(escape(glob))
    chosen = [(proposal, rules) for proposal, rules in zip(proposals, added, strict=True) if proposal.shown or rules]
    if not chosen:
        out.say("There is nothing to approve.")
        return
    for proposal, rules in chosen:
        out.say(f"{name_of(proposal.candidate.repo)}:")
        known = load_open_findings(store, proposal.candidate.repo)
        writers = {fingerprint: finding.writer for fingerprint, finding in known.items()}
        show_findings(out, proposal.shown, writers, diffs_from=proposal.facts)
        for rule in rules:
            out.say(f"  From now on, changes to {rule} pass in silence; critical ones only as they are now.")
    with_gates = [(with_same_gate(store, proposal), rules) for proposal, rules in chosen]
    if with_gates != chosen:
        out.say("The gate will be put back in its place. To do without it: guard protect --no-gate")
    approval.confirm("Approve this?")
    approval.key()
    once_approved()
    for proposal, rules in with_gates:
        sign(store, proposal, approval.key(), command, detail=rules and f"always allow {', '.join(rules)}", **fields)
    out.say(f"Approved {count(sum(len(proposal.shown) for proposal, _ in chosen), 'change')}.", "green")


def _forget_rule(store: Store, approval: Approval, path: str, glob: str) -> None:
    baselines = [b for b in baselines_at(store, path) if any(rule.glob == glob for rule in b.policy.allow)]
    if not baselines:
        raise UsageError(f"There is no allow rule {escape(glob)} here.", "List the rules with: guard status")
    approval.confirm(f"Remove the allow rule {escape(glob)}?")
    for baseline in baselines:
        proposal = propose_without_allow_rule(store, baseline, glob)
        sign(store, proposal, approval.key(), "accept", detail=f"no longer allow {escape(glob)}")
    out.say(f"Removed the allow rule {escape(glob)}.")
