import re
from collections.abc import Collection
from functools import partial

import click

from guard.cli.common import name_of, out, path_or_incidents, path_suffix, report_errors, targets_argument, yes_option
from guard.cli.settings_review import accept_settings
from guard.core.errors import NotProtectedError, UsageError
from guard.core.model.baseline import AllowRule, Baseline
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import count
from guard.core.rules.agents_commit import IDENTITY_RULE
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.accept import (
    going_back,
    later_edits,
    left_behind,
    propose_bringing_back,
    propose_without_allow_rule,
    with_allow_rule,
    with_both_allowed,
)
from guard.engine.approve import Refused, Request, approve
from guard.engine.approver import Approver
from guard.engine.proposal import Proposal, propose
from guard.engine.selection import baselines_at, select_all
from guard.engine.showing import show_findings
from guard.gate.install import with_gates_that_follow, with_same_gate
from guard.store.incidents import Incident, find_incident, load_incident
from guard.store.open_findings import load_open_findings
from guard.store.passes import PASS_HOURS
from guard.store.store import USER, Store

_INCIDENT_ID = r"[0-9a-f]{10}"


@click.command("accept", short_help="Approve what has changed, or bring a reverted change back.")
@targets_argument
@yes_option
@click.option(
    "--always",
    metavar="[GLOB]",
    multiple=True,
    is_flag=False,
    flag_value="",
    help="Also allow later changes to these keys or paths. With a refused commit's ID: allow its address for good.",
)
@click.option("--everywhere", is_flag=True, help="With --always or --forget: in every protected repository.")
@click.option("--both", is_flag=True, help="Where a change goes back to what was approved before, allow both states.")
@click.option("--forget", metavar="GLOB", help="Remove an allow rule.")
@click.option("--settings", is_flag=True, help="Approve an edit of config.toml.")
def command(
    targets: tuple[str, ...],
    yes: bool,
    always: tuple[str, ...],
    forget: str | None,
    settings: bool,
    everywhere: bool,
    both: bool,
) -> None:
    """Show the unapproved changes at PATH and sign exactly what was shown. With IDs, approve each incident's
    change, and bring it back if it was reverted. If the incident is an agent's refused command, let that
    command through once.

    An allow rule lets a critical item through only with the value or content that it has now.

    \b
    Examples:
      guard accept
      guard accept 3fa9c01b7e
      guard accept --always 'pull.*' --everywhere
    """
    # In `--always ID`, the id is read as the option's value.
    targets += tuple(word for word in always if re.fullmatch(_INCIDENT_ID, word))
    always = tuple("" if re.fullmatch(_INCIDENT_ID, word) else word for word in always)
    path, ids = path_or_incidents("accept", targets)
    if (settings and (always or forget or ids or path != ".")) or (forget and (always or ids)):
        raise UsageError("--settings and --forget each stand alone.", "See: guard accept --help")
    if everywhere and not (always or forget):
        raise UsageError(
            "--everywhere goes with --always or --forget.", "As in: guard accept --always KEY --everywhere"
        )
    store = Store()
    entries = [find_incident(store, each) for each in dict.fromkeys(ids)]
    refused = [entry for entry in entries if "command_id" in entry]
    incidents = [load_incident(store, entry["id"]) for entry in entries if entry not in refused]
    typed = "accept --settings" if settings else "accept" + "".join(map(path_suffix, targets))
    approver = Approver(store, typed, yes=yes)
    if settings:
        accept_settings(approver)
    elif forget:
        _forget_rule(approver, select_all(store).baselines if everywhere else baselines_at(store, path), forget)
    elif entries:
        for entry in refused:
            accept_refused(approver, entry, always, everywhere=everywhere)
        for incident in incidents:
            accept_incident(approver, incident, always, everywhere=everywhere, both=both)
    else:
        baselines = baselines_at(store, path, or_global="if it has findings")
        # An address for agents is no finding, so whoever allows one has not asked to approve any.
        is_only_an_address = bool(always) and all(glob.startswith(IDENTITY_RULE) for glob in always)
        proposals = [propose(store, baseline, lambda finding: not is_only_an_address) for baseline in baselines]
        review_and_approve(approver, proposals, always, everywhere=everywhere, both=both)


def accept_refused(approver: Approver, entry: JournalEntry, always: tuple[str, ...], *, everywhere: bool) -> None:
    store, once = approver.store, f"guard accept {entry['id']}"
    baseline = store.baseline(entry["repo_id"])
    if baseline is None:
        raise NotProtectedError(f"{entry['repo']} is no longer protected.", "Run the command again.")
    if any(always) or (always and not entry.get("addresses")):
        fix = f"Allow it once with `{once}`. To switch its rules off, see --rules-off in: guard protect --help"
        raise UsageError("For a refused command, --always takes no GLOB, and allows only an address.", fix)
    out.say(f"Refused: {Writer.from_json(entry['writer']).describe()}")
    for finding in entry["findings"]:
        out.say(f"  {finding['reason']}")
    if always:
        globs = tuple(IDENTITY_RULE + address for address in entry["addresses"])
        review_and_approve(approver, [propose(store, baseline, lambda finding: False)], globs, everywhere=everywhere)
    else:
        refused = Refused(baseline.repo, entry)
        approve(approver, Request("accept", refused=refused, question="Let this command through once?"))
        out.say(f"The same command passes once, within {PASS_HOURS} hours. Have the agent run it again.", "green")
    store.journal.mark_reviewed([entry["id"]])


def accept_incident(
    approver: Approver,
    incident: Incident,
    globs: tuple[str, ...],
    *,
    everywhere: bool = False,
    both: bool = False,
    seen: Collection[tuple[str, str]] = (),
) -> None:
    store = approver.store
    proposal = propose_bringing_back(store, incident)
    for error in left_behind(incident):
        out.say(f"{error.cause} {error.fix}", "yellow")
    if (later := later_edits(store, incident)).findings:
        out.say("These later edits would be replaced, and kept as an incident of their own:", "yellow")
        show_findings(out, later.findings, diffs_from=later.facts)

    review_and_approve(approver, [proposal], globs, everywhere=everywhere, both=both, incident=incident, seen=seen)
    store.journal.mark_reviewed([incident.entry["id"]])


def review_and_approve(
    approver: Approver,
    proposals: list[Proposal],
    globs: tuple[str, ...] = (),
    *,
    command: str = "accept",
    everywhere: bool = False,
    both: bool = False,
    incident: Incident | None = None,
    seen: Collection[tuple[str, str]] = (),
) -> None:
    """Show the proposals, and have them approved.

    `seen` holds both states of each finding that the caller has shown already.
    """
    store = approver.store
    if everywhere:
        proposals = proposals + _for_the_other_repositories(store, proposals)
    policies = [proposal.candidate.policy for proposal in proposals]
    proposals = _with_allow_rules(proposals, globs, everywhere=everywhere)
    chosen = [p for p, policy in zip(proposals, policies, strict=True) if p.shown or p.candidate.policy != policy]
    if not chosen:
        out.say("There is nothing to approve.")
        return
    for proposal in chosen:
        out.say(f"{name_of(proposal.candidate.repo)}:")
        known = load_open_findings(store, proposal.candidate.repo)
        writers = {fingerprint: finding.writer for fingerprint, finding in known.items()}
        unseen = [finding for finding in proposal.shown if finding.both_states not in seen]
        show_findings(out, unseen, writers, diffs_from=proposal.facts)
        for rule in _new_rules(store, proposal):
            if rule.startswith(IDENTITY_RULE):
                out.say(f"  From now on, agents may commit as <{rule.removeprefix(IDENTITY_RULE)}>.")
            else:
                out.say(f"  From now on, changes to {rule} pass in silence; critical ones only as they are now.")
    chosen = _offer_both(approver, chosen, is_asked_for=both)
    with_gates = [with_same_gate(store, proposal) for proposal in chosen]
    if with_gates != chosen:
        out.say("The gate will be put back in its place. To do without it: guard protect --no-gate")
    rules = [_new_rules(store, proposal) for proposal in with_gates]
    request = Request(command, _with_entries(with_gates, rules), incident=incident, question="Approve this?")
    approve(approver, request._replace(with_gates=partial(with_gates_that_follow, store)))
    _show_result(with_gates, rules)


def _for_the_other_repositories(store: Store, proposals: list[Proposal]) -> list[Proposal]:
    """Return proposals that approve no finding, only to carry the allow rules."""
    here = {USER, *(proposal.candidate.repo.id for proposal in proposals)}
    selection = select_all(store)
    others = selection._replace(baselines=[b for b in selection.baselines if b.repo.id not in here])
    more, errors = others.apply(lambda baseline: propose(store, baseline, lambda finding: False))
    report_errors(errors)
    return more


def _with_allow_rules(proposals: list[Proposal], globs: tuple[str, ...], *, everywhere: bool) -> list[Proposal]:
    """Add each rule where it names a finding, or else to the repository. The global config gets only the former."""
    for glob in globs:
        rule = AllowRule(glob)
        pinned = [finding for proposal in proposals for finding in proposal.shown if rule.names(finding)]
        wanted = {p.candidate.repo.id for p in proposals if any(map(rule.names, p.shown))}
        if not wanted:
            wanted = {proposals[0].candidate.repo.id}
        if everywhere:
            wanted |= {p.candidate.repo.id for p in proposals if not p.candidate.repo.is_user}
        proposals = [with_allow_rule(p, glob, pinned) if p.candidate.repo.id in wanted else p for p in proposals]
    return proposals


def _new_rules(store: Store, proposal: Proposal) -> list[str]:
    baseline = store.baseline(proposal.candidate.repo.id)
    rules = (rule for rule in proposal.candidate.policy.allow if not baseline or rule not in baseline.policy.allow)
    return [escape(rule.glob) for rule in rules]


def _offer_both(approver: Approver, proposals: list[Proposal], *, is_asked_for: bool) -> list[Proposal]:
    returning = [going_back(approver.store, proposal) for proposal in proposals]
    if not any(returning):
        if is_asked_for:
            out.say("--both does not apply: nothing here goes back to an approved state with the same hook folders.")
        return proposals
    if not (is_asked_for or approver.offer("Tools seem to take turns at this. Allow both states from now on?")):
        return proposals
    return [with_both_allowed(proposal, findings) for proposal, findings in zip(proposals, returning, strict=True)]


def _places(rules: list[list[str]]) -> str:
    return count(len([added for added in rules if added]), "repository", "repositories")


def _with_entries(proposals: list[Proposal], rules: list[list[str]]) -> list[Proposal]:
    described: list[Proposal] = []
    for proposal, added in zip(proposals, rules, strict=True):
        # The same rule in many repositories is one approval, and one message.
        is_part = bool(described) and not proposal.shown
        detail = f"always allow {', '.join(added)}, in {_places(rules)}" if added else ""
        described.append(proposal.journalled_with(detail=detail, alert=not is_part, part=is_part))
    return described


def _show_result(proposals: list[Proposal], rules: list[list[str]]) -> None:
    places = _places(rules)
    if changes := sum(len(proposal.shown) for proposal in proposals):
        out.say(f"Approved {count(changes, 'change')}.", "green")
    for rule in dict.fromkeys(rule for added in rules for rule in added):
        what = f"Both states of {rule[1:]} are" if rule.startswith("=") else f"Changes to {rule} are"
        if rule.startswith(IDENTITY_RULE):
            what = f"Commits as <{rule.removeprefix(IDENTITY_RULE)}> are"
        out.say(f"{what} allowed from now on, in {places}. To take that back: guard accept --forget {quote(rule)}")


def _forget_rule(approver: Approver, baselines: list[Baseline], glob: str) -> None:
    baselines = [b for b in baselines if any(rule.glob == glob for rule in b.policy.allow)]
    if not baselines:
        raise UsageError(f"There is no allow rule {escape(glob)} here.", "List the rules with: guard status")
    proposals = [propose_without_allow_rule(approver.store, baseline, glob) for baseline in baselines]
    proposals = [proposal.journalled_with(detail=f"no longer allow {escape(glob)}") for proposal in proposals]
    approve(approver, Request("accept", proposals, question=f"Remove the allow rule {escape(glob)}?"))
    out.say(f"Removed the allow rule {escape(glob)}.")
