"""Finds the commits that a git made or pushed past the project's checks, where the gate was not asked."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.rules.agents_commit import checking_hooks
from guard.core.rules.ref_writes import BRANCHES, RefWrite, ref_writes
from guard.core.syntax.git_command import CommandLine
from guard.core.syntax.keys import by_key
from guard.engine.gate_coverage import Checkout, why_gate_does_not_run
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.git.effective import hook_settings, settings_from
from guard.git.probe import Commit, Probe, Update, probe_of
from guard.system.files import stamp_of

TRACED_COMMANDS = ("commit", "push", "send-pack", "am", "pull", "merge", "commit-tree", "update-ref", "reset", "branch")
MOST_COMMITS = 20
_MOST_UPDATES = 200
_CLOCK_TICK_SECONDS = 0.01  # by which a file's time, or a commit's, may lag


class Unchecked(NamedTuple):
    """What one git command got past."""

    how: str
    hooks: list[str]
    commits: list[Commit]  # newest first
    is_push: bool


def _line_of(trace: Trace) -> CommandLine:
    return CommandLine.parse(trace.command, trace.process.argv)


def _way_past(line: CommandLine) -> str:
    if line.command == "send-pack":
        return "" if "--stateless-rpc" in line.arguments else "send-pack"  # `git push` itself starts it so
    if line.commit_or_push_options() is None:
        return ""
    if line.no_verify_flag():
        return "--no-verify"
    return "core.hooksPath" if "core.hookspath" in dict(line.settings({})) else ""


def _ids_put_on_a_branch(line: CommandLine) -> list[str]:
    on_branches = (write for write in ref_writes(line) if write.ref.startswith((BRANCHES, "HEAD")))
    return [write.source for write in on_branches if re.fullmatch(r"[0-9a-f]{7,64}", write.source)]


def is_suspect(trace: Trace) -> bool:
    """Whether it is worth a look. Only its command line is read."""
    if trace.command not in TRACED_COMMANDS or not trace.succeeded:
        return False
    line = _line_of(trace)
    return bool(_way_past(line) or _ids_put_on_a_branch(line))


def can_be_weighed(trace: Trace, now: float) -> bool:
    """Whether the second in which a command ended is over. Until then, another may yet make an entry with its time."""
    return int(now) != int(trace.ended or now)


def _was_running(trace: Trace, second: int) -> bool:
    return int(trace.started - _CLOCK_TICK_SECONDS) <= second <= (trace.ended or trace.started)


def unchecked_by(trace: Trace, baseline: Baseline, recent: Sequence[Trace]) -> Unchecked | None:
    """Return what a command got past, if anything. `recent` are the traces of the repository's latest commands."""
    from guard.engine.unchecked import COMMIT_CHECKS, PUSH_CHECKS, checks_among  # most watchers never need these

    repo, checkout, line = baseline.repo, trace.process.folder, _line_of(trace)
    git_dirs = {repo.primary: repo.git_dir} | {path: own for own, path in locate.linked_worktrees(repo.git_dir).items()}
    how, git_dir = _way_past(line), git_dirs.get(checkout)  # a submodule has none, and its checks are its own
    plumbing = [each for each in recent if each.command == "commit-tree"]
    if git_dir is None or not (how or plumbing):
        return None
    if how == "core.hooksPath" and _names_the_usual_hooks(line, repo, checkout, git_dir):
        return None
    if how and line.command in ("commit", "merge", "pull") and _was_seen_by_gate(how, baseline, checkout, git_dir):
        return None  # the gate let it through, as for a pass
    is_push = bool(how) and line.command in ("push", "send-pack")
    names = checking_hooks(line) if how and line.command == "am" else COMMIT_CHECKS
    hooks = checks_among(PUSH_CHECKS if is_push else names, repo, checkout, git_dir)
    if not hooks:
        return None
    with probe_of(repo.git_dir, admin_dir=git_dir) as probe:
        if is_push:
            commits = _pushed(repo, probe, trace, recent)
        elif how:
            updates = probe.updates("HEAD", most=_MOST_UPDATES)
            made = [each for each in updates if each.makes_a_commit and each.reason.startswith(trace.command)]
            ids = (each.commit for each in _logged_by(trace, made, f"{git_dir}/logs/HEAD", recent))
            commits = probe.commits("--no-walk=unsorted", *ids, most=MOST_COMMITS)
        else:
            commits = _plumbed(probe, line, plumbing)
    return Unchecked(how or "commit-tree", hooks, commits, is_push) if commits else None


def _was_seen_by_gate(how: str, baseline: Baseline, checkout: str, git_dir: str) -> bool:
    hooks = hook_settings(baseline.repo, checkout, git_dir)
    if how == "core.hooksPath":
        hooks = hooks._replace(folder=os.devnull, is_chosen=True, is_dispatched=False)
    return baseline.policy.gate == "refuse" and not why_gate_does_not_run(baseline.repo, Checkout(checkout, hooks))


def _names_the_usual_hooks(line: CommandLine, repo: Repo, checkout: str, git_dir: str) -> bool:
    """Harnesses pin the folder in this way, and its hooks then run as ever."""
    named = settings_from(by_key(line.settings({})), repo, checkout).folder
    return locate.real_path(named) == locate.real_path(hook_settings(repo, checkout, git_dir).folder)


def _logged_by(trace: Trace, updates: Sequence[Update], reflog: str, recent: Sequence[Trace]) -> list[Update]:
    """Return a command's entries in one reflog, newest first.

    Entries count whole seconds. If the file's own time does not settle it, one is left out for each like command
    before and after it in that second.
    """
    then, stamp = [each for each in updates if _was_running(trace, each.time)], stamp_of(reflog)
    alike = [each for each in recent if (each.command, each.process.folder) == (trace.command, trace.process.folder)]
    earlier_ends = [each.ended for each in alike if each.ended and each.started < trace.started]
    if stamp and stamp.written_at < trace.started - _CLOCK_TICK_SECONDS:
        return []
    if stamp and trace.command == "push" and any(stamp.written_at <= end for end in earlier_ends):
        return []  # it had nothing to send, and came within a tick of one that had
    before = sum(_was_running(trace, int(end)) for end in earlier_ends)
    if stamp and stamp.written_at <= (trace.ended or 0):
        return then[: max(1, len(then) - before)]
    later = [each for each in alike if each.started > trace.started and _was_running(trace, int(each.started))]
    if stamp and not _was_running(trace, int(stamp.written_at)):
        # One that ran on until the file was last written made its entry only then, in a later second.
        later = [each for each in later if not each.started <= stamp.written_at <= (each.ended or 0)]
    return then[len(later) : max(0, len(then) - before)]


def _plumbed(probe: Probe, line: CommandLine, plumbing: Sequence[Trace]) -> list[Commit]:
    # A trace does not show what `commit-tree` printed, so its commits are known by their time.
    named = probe.commits("--no-walk", *_ids_put_on_a_branch(line), most=MOST_COMMITS)
    checked = {each.commit for each in probe.updates("HEAD", most=_MOST_UPDATES) if each.reason.startswith("commit")}
    return [each for each in named if each.id not in checked and any(_was_running(run, each.time) for run in plumbing)]


def _pushed(repo: Repo, probe: Probe, trace: Trace, recent: Sequence[Trace]) -> list[Commit]:
    """Return what no remote was known to have."""
    known, writes = probe.refs("refs/remotes"), ref_writes(_line_of(trace))
    had = {name: commit for name, commit in known.ids.items() if name not in known.symbolic}
    tracking = [name for name in had if _may_track(name, writes, probe.branch())] if trace.command == "push" else []
    tips = []
    with probe_of(repo.git_dir) as shared:  # a worktree's probe has only its own reflog
        logged = shared.updates("--remotes", most=_MOST_UPDATES)
        for name in tracking:
            reflog = repo.absolute(f"logs/{name}")
            updates = [each for each in logged if each.ref in (name, name.removeprefix("refs/remotes/"))]
            pushes = [each for each in updates if each.reason == "update by push"]
            for push in _logged_by(trace, pushes, reflog, recent)[:1]:
                tips.append(push.commit)
                history = shared.updates(name, most=_MOST_UPDATES)[updates.index(push) + 1 :]
                had[name] = history[0].commit if history else ""
    if not tracking:  # a push to an address is in no reflog, so its words must tell
        tips = [probe.commit_of(source) for source in [write.source for write in writes] or ["HEAD"] if source]
    revisions = (*filter(None, tips), *(f"^{commit}" for commit in set(had.values()) - {""}))
    return probe.commits(f"--min-age={int(trace.ended or trace.started)}", *revisions, most=MOST_COMMITS)


def _may_track(name: str, writes: Sequence[RefWrite], checked_out: str) -> bool:
    """Whether a push would update this ref. Without a refspec it is the config that decides, so any may be."""
    for write in writes:
        branch = checked_out if write.ref == "HEAD" else write.ref.removeprefix(BRANCHES)
        if fnmatchcase(name, f"refs/remotes/{write.remote}/{branch}"):
            return True
    return not writes
