"""A commit or a push that would get past the project's hooks, or past guard's gate."""

import os
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from guard.agents.refusal import Refusal
from guard.agents.shell.command import PLUMBED_COMMIT, UNFORESEEN, Command
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.model.baseline import Baseline
from guard.core.model.finding import Change
from guard.core.model.reach import Operation
from guard.core.rules.managers import switches_set
from guard.core.rules.ref_writes import BRANCHES, ref_writes
from guard.core.syntax.git_command import CommandLine, split_options
from guard.core.syntax.keys import Config, by_key, chooses_hooks, is_include, key_shape, split_key, truth
from guard.core.text.redact import safe_text, safe_value
from guard.git.effective import hook_settings
from guard.git.includes import with_includes
from guard.git.run import parse_config
from guard.git.view import read_global_config
from guard.store.store import USER, Store

if TYPE_CHECKING:
    from guard.engine.inspection import Inspection

_JJ_VERBS = frozenset({"commit", "ci", "describe", "desc", "new", "squash", "split", "push"})
_INSTEAD = "Run it without that. If a check fails, fix what it reports, or tell the user if you cannot."
_SUBJECT: tuple[str, Change] = ("guard-gate", "skipped")


def skipped_checks(rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Refusal | None:
    if git.line.commit_or_push_options() is None:
        return None
    for rule, how in _ways_past(rehearsal, git, place):
        why = f"{safe_text(how)} would make `git {git.name}` skip this project's checks."
        return Refusal("checks", rule, why, _INSTEAD, place.location.repo, ("hooks", "skipped"))
    return None


def plumbing(baseline: Baseline, rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Refusal | None:
    """Plumbing runs no hooks. A commit that it makes harms nobody until it is put on a branch."""
    is_sending = git.name == "send-pack" and not split_options(git.arguments).has("-n", "--dry-run")
    on_branches = (each for each in ref_writes(git.line, git.command.stdin) if each.ref.startswith((BRANCHES, "HEAD")))
    if place.is_submodule or not (is_sending or any(PLUMBED_COMMIT in each.source for each in on_branches)):
        return None
    from guard.engine.unchecked import COMMIT_CHECKS, PUSH_CHECKS, checks_among  # most calls use no plumbing

    rehearsal.budget.spend(rehearsal.budget.PROCESS_STEPS * 2)
    skips_the_gate = is_sending and baseline.policy.gate == "refuse"
    names = PUSH_CHECKS if is_sending else COMMIT_CHECKS
    if not skips_the_gate and not checks_among(names, baseline.repo, place.location.checkout, place.git_dir):
        return None
    used, usual = ("send-pack", "push") if is_sending else ("commit-tree", "commit")
    why = f"`git {used}` runs no hooks, so this would {usual} past this project's checks."
    instead = f"Use `git {usual}`. If a check fails, fix what it reports, or tell the user if you cannot."
    return Refusal("checks", "plumbing", why, instead, baseline.repo, ("hooks", "skipped"))


def commits_with_jj(command: Command) -> bool:
    return command.program == "jj" and not _JJ_VERBS.isdisjoint(command.argv[1:5])


def _ways_past(rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Iterator[tuple[str, str]]:
    if flag := git.line.no_verify_flag():
        yield "no-verify", "-n, which is --no-verify," if flag == "-n" else flag
    variables = git.command.variables
    for name in switches_set(variables):
        if variables[name] != rehearsal.environment.get(name):
            yield "manager-switch", f"Setting {name}"
    settings = tuple((key, value) for key, value in git.settings if not (is_include(key) and UNFORESEEN in str(value)))
    for key, setting in dict(with_includes(settings, "", partial(_config_in, rehearsal, ""))).items():
        if chooses_hooks(key) and _changes_hooks(rehearsal, place, key, setting):
            yield "hooks-setting", f"Setting {key.replace('hookspath', 'hooksPath')[:100]} for one command"
    if other := variables.get("GIT_CONFIG_GLOBAL"):
        usual, instead = by_key(read_global_config()), by_key(_config_in(rehearsal, git.command.folder, other))
        in_force = rehearsal.config_at(place)
        for key in filter(chooses_hooks, usual.keys() | instead.keys()):
            # The repository's own setting would still win.
            if UNFORESEEN not in other and usual.get(key) != instead.get(key) and in_force.get(key) == usual.get(key):
                yield "hooks-setting", "Setting GIT_CONFIG_GLOBAL"


def _config_in(rehearsal: Rehearsal, folder: str, path: str) -> Config:
    rehearsal.budget.spend(rehearsal.budget.PROCESS_STEPS)
    return parse_config(os.fsencode(rehearsal.read(folder, path)[: 64 << 10].replace(UNFORESEEN, ""))) or ()


def _changes_hooks(rehearsal: Rehearsal, place: GitPlace, key: str, value: str | None) -> bool:
    in_force = rehearsal.config_at(place)
    usual = in_force.get(key)
    if key.endswith(".enabled"):
        # It names a hook that config defines, or the event of one. Hook files run whatever it says.
        name = split_key(key)[1]
        events = (event for each, values in in_force.items() if key_shape(each) == "hook.*.event" for event in values)
        return truth(value) is False and (f"hook.{name}.event" in in_force or name in events)
    if key != "core.hookspath":
        return usual[-1] != value if usual else False
    in_use = os.path.expanduser(usual[-1] or "") if usual else f"{place.common_dir}/hooks"
    return rehearsal.files.resolve(place.top, value or "") != rehearsal.files.resolve(place.top, in_use)


def operation_of(git: GitCall) -> Operation | None:
    """Return what the gate would be asked about. A merge or a pull mostly makes no commit, and then it is not."""
    options = git.line.commit_or_push_options()
    if options is None or (git.name in ("merge", "pull") and not options.has("--no-ff", "--continue")):
        return None
    return "push" if git.name == "push" else "commit"


def without_hook_files(agent: str, line: CommandLine, place: GitPlace) -> Refusal | None:
    """Judge a commit by an agent that switches hook files off. Before git 2.54 that takes the gate out too."""
    from guard.core.rules.agents_commit import checking_hooks, hook_files_switched_off  # few agents do
    from guard.engine.unchecked import checks_among

    repo = place.location.repo
    if not checks_among(checking_hooks(line), repo, place.location.checkout, place.git_dir):
        return None
    rule, why, instead, _, _ = hook_files_switched_off(agent, line.command)
    return Refusal("checks", rule, why, instead, repo, ("hooks", "skipped"), is_routine=True)


def past_the_gate(
    store: Store, baseline: Baseline, rehearsal: Rehearsal, git: GitCall, place: GitPlace, *, runs_hook_files: bool
) -> Refusal | None:
    """Return the refusal that the gate would give, if git will not call the gate."""
    operation, repo, checkout = operation_of(git), baseline.repo, place.location.checkout
    restores_first = any("restore" in each.argv[1:2] and "guard" in each.program for each in rehearsal.programs)
    if operation is None or baseline.policy.gate != "refuse" or place.is_submodule or restores_first:
        return None
    rehearsal.budget.spend(rehearsal.budget.INSPECTION_STEPS)
    if _gate_will_run(rehearsal, git, place, runs_hook_files):
        return None
    from guard.core.decision.decide import Asker, restore_command  # the gate nearly always runs
    from guard.core.records.journal_text import findings_summary
    from guard.engine.check import check
    from guard.engine.selection import select_ids

    asker = Asker("check", True, (operation,), checkout, place.location.linked)
    report = check(store, select_ids(store, [repo.id, USER]), asker).require_sound()
    destination = _unapproved_destination(report.inspections[0], rehearsal, git, place) if operation == "push" else ""
    if destination:
        shown = safe_value("remote.any.url", destination)[:200]
        why = f"push refused: nobody has approved {shown} as a place for an agent to push to."
        instead = "Push to an approved remote, or ask the user."
        return Refusal("gate", "destination", why, instead, repo, _SUBJECT)
    if report.is_harmless:
        return None

    from guard.engine.verify import after_the_watcher

    # The call may undo a change by itself before it commits.
    blocking = after_the_watcher(report).blocking
    blocking = [each for each in blocking if repo.absolute(each.finding.path) not in rehearsal.files.changes]
    if not blocking:
        return None
    shown_findings = [decision.finding.to_json() for decision in blocking[:3]]
    listed = findings_summary({"findings": shown_findings, "finding_count": len(blocking)})
    why = f"{operation} refused: nobody has approved this change to git's hooks or config: {listed}."
    if all(decision.agent_can_restore for decision in blocking):
        instead = f"Run `{restore_command(blocking)}` to undo it, then go on. If it is needed, ask the user."
    else:
        instead = "Only a person can settle this. Do not work around it: stop, and ask the user."
    return Refusal("gate", operation, why, instead, repo, _SUBJECT)


def _gate_will_run(rehearsal: Rehearsal, git: GitCall, place: GitPlace, runs_hook_files: bool) -> bool:
    from guard.engine.gate_coverage import Checkout, why_gate_does_not_run

    repo, checkout, _, _ = place.location
    hooks = hook_settings(repo, checkout, place.git_dir)
    hooks = hooks if runs_hook_files else hooks._replace(folder=os.devnull, is_chosen=True, is_dispatched=False)
    return not why_gate_does_not_run(repo, Checkout(checkout, hooks)) and not skipped_checks(rehearsal, git, place)


def _unapproved_destination(inspection: "Inspection", rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> str:
    """Return the remote or the address that the push names, if nobody has approved it."""
    from guard.engine.destination import is_unapproved_destination

    options = git.line.commit_or_push_options()
    name = "".join(options.operands[:1]) if options else ""
    if not name or UNFORESEEN in name:
        return ""
    keys = rehearsal.config_at(place)
    urls = keys.get(f"remote.{name}.pushurl") or keys.get(f"remote.{name}.url")
    url = (urls[0] or "") if urls else name
    return name if is_unapproved_destination(inspection, name, url, place.top or place.location.checkout) else ""
