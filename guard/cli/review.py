import glob
import io
import sys
from collections.abc import Callable
from functools import partial

import click

from guard.cli import accept, protect, restore
from guard.cli.common import err, json_option, name_of, out, report_errors
from guard.cli.log import show_entry
from guard.cli.main import show_error
from guard.core.errors import GuardError
from guard.core.model.finding import Finding
from guard.core.model.snapshot import CONFIG_ROLES, Entry
from guard.core.records.journal_text import count
from guard.core.text.shell import quote
from guard.engine.accept import baseline_of, later_edits, propose_bringing_back, redo_in
from guard.engine.approve import warn_of_broken_checks
from guard.engine.approver import Approver, agent_calling
from guard.engine.inbox import Item, as_it_waits_now, check_inbox, dismiss
from guard.engine.inspection import inspect, not_protected, require_store_in_sight
from guard.engine.proposal import Proposal, propose
from guard.engine.scans import CLONE_UNPROTECTED
from guard.engine.showing import show_findings
from guard.git.facts import RepoFacts
from guard.store.incidents import load_incident
from guard.store.store import Store
from guard.system.terminal import Screen, ask_key, has_terminal

_MOST_SHOWN = 20


@click.command("review", short_help="Settle what waits for you, in all repositories.")
@json_option
def command(as_json: bool) -> int:
    """Go through what was held, undone, prevented or noticed, and is not settled yet. Repeats are one item.

    Without a terminal, and for an agent, it only lists them. The exit status is 1 while anything waits.

    \b
    Keys:
      k  keep: approve the change, bring it back, or let the refused command through once
      u  undo a change that stands
      a  always allow: keep it, and let such changes pass from now on
      d  dismiss: change nothing. What stands stays a finding.
      s  skip it for now
      q  quit

    \b
    Examples:
      guard review
      guard review --json | jq -r .id
    """
    store = Store()
    require_store_in_sight(store)
    inbox, errors = check_inbox(store)
    if inbox.items and not as_json and has_terminal() and sys.stdout.isatty() and not agent_calling(store):
        _Session(store).go_through(inbox.items)
        inbox, errors = check_inbox(store)
    else:
        for item in inbox.items:
            show_entry(item.entry, as_json=as_json, times=len(item.ids))
    for repo in inbox.unrecorded:
        err.say(f"guard: {name_of(repo)} has a change that is not in the log yet. See: guard diff {quote(repo.path)}")
    if inbox.items and not as_json:
        out.say(f"{count(len(inbox.items), 'item waits', 'items wait')} for a person to run: guard review")
    elif not (as_json or errors or inbox.unrecorded):
        out.say("Nothing waits for you.", "green")
    return report_errors(errors) or int(bool(inbox.items or inbox.unrecorded))


def _is_about_a_whole_config(finding: Finding) -> bool:
    return any(isinstance(side, Entry) and side.role in CONFIG_ROLES for side in (finding.old, finding.new))


class _Session:
    """A person going through the inbox."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._approver = Approver(store, "review", yes=True)
        self._asking_approver = Approver(store, "review", yes=False)

    def go_through(self, items: list[Item]) -> None:
        has_changed = False
        for number, listed in enumerate(items, 1):
            # One answer can settle other items too.
            item = as_it_waits_now(self._store, listed) if has_changed else listed
            if item is None:
                continue
            out.say(f"\n{number} of {len(items)}", "bold")
            show_entry(item.entry, times=len(item.ids), with_findings=False)
            actions = self._show_and_offer(item) | {"dismiss": partial(dismiss, self._store, item)}
            names = {name[0]: name for name in (*actions, "skip", "quit")}
            key = ask_key("  ".join(f"[{name[0]}]{name[1:]}" for name in names.values()), "".join(names))
            if key in ("q", ""):
                return
            try:
                if key != "s":
                    has_changed = has_changed or key != "d"
                    actions[names[key]]()
            except GuardError as error:  # the item stays, and the others can still be settled
                show_error(error)

    def _show_and_offer(self, item: Item) -> dict[str, Callable[[], object]]:
        """Show the item's changes, and return what can be done with it, by name."""
        entry, invoke = item.entry, click.get_current_context().invoke
        if entry.get("event") == CLONE_UNPROTECTED:
            return {"keep and protect it": partial(invoke, protect.command, paths=(item.repo.path,))}
        if item.standing:
            undo = partial(invoke, restore.command, targets=(entry["id"],))
            facts = RepoFacts(item.repo, self._store.contents.read)
            return self._offer_change(item, list(item.standing), facts) | {"undo": undo}
        if entry.get("snapshot") and "command_id" not in entry and not entry.get("one_step"):
            try:
                incident = load_incident(self._store, entry["id"])
                inspection = inspect(self._store, baseline_of(self._store, incident))
                merged = {(each.path, each.key): each for each in redo_in(inspection, incident).merged}
            except GuardError as error:
                show_error(error)
                return {}
            findings = [merged.get((each.path, each.key), each) for each in incident.findings]
            return self._offer_change(item, findings, inspection.facts)
        for finding in entry.get("findings", ()):
            out.say(f"    {finding.get('reason')}")
        actions: dict[str, Callable[[], object]] = {}
        if "command_id" in entry:
            actions["keep: let it through once"] = partial(self._let_through, item, ())
        if entry.get("addresses"):
            actions["always allow its address"] = partial(self._let_through, item, ("",))
        return actions

    def _offer_change(self, item: Item, findings: list[Finding], facts: RepoFacts) -> dict[str, Callable[[], object]]:
        try:
            show_findings(out, findings, diffs_from=facts, most=_MOST_SHOWN)
        except GuardError as error:  # the store lacks the content, so nobody can have seen it
            show_error(error)
            return {}
        keep = partial(self._keep, item, findings)
        if any(map(_is_about_a_whole_config, findings)):  # a rule for its path would allow every key in it
            return {"keep": partial(keep, ())}
        # A name from the repository must stand for itself alone.
        globs = tuple(dict.fromkeys(glob.escape(finding.key or finding.path) for finding in findings))
        return {"keep": partial(keep, ()), "always allow": partial(keep, globs)}

    def _keep(self, item: Item, findings: list[Finding], globs: tuple[str, ...]) -> None:
        store, seen = self._store, {finding.both_states for finding in findings[:_MOST_SHOWN]}
        if item.standing:
            baseline = store.baseline(item.repo.id)
            if baseline is None:
                raise not_protected(store, item.repo)
            chosen = {finding.fingerprint for finding in findings}
            proposal = propose(store, baseline, lambda finding: finding.fingerprint in chosen)
            approver = self._approver_for(proposal, seen)
            accept.review_and_approve(approver, [proposal], globs, command="review", seen=seen)
            return
        incident = load_incident(store, item.entry["id"])
        approver = self._approver_for(propose_bringing_back(store, incident), seen)
        if later_edits(store, incident).findings:
            approver = self._asking_approver
        accept.accept_incident(approver, incident, globs, seen=seen)

    def _approver_for(self, proposal: Proposal, seen: set[tuple[str, str]]) -> Approver:
        """The key is the answer only for what was on the screen. Anything more is shown, and asked about."""
        is_all = all(finding.both_states in seen for finding in proposal.shown)
        if is_all and not warn_of_broken_checks(self._store, Screen(io.StringIO()), [proposal]):
            return self._approver
        return self._asking_approver

    def _let_through(self, item: Item, always: tuple[str, ...]) -> None:
        accept.accept_refused(self._approver, item.entry, always, everywhere=False)
