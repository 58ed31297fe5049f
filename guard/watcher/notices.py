"""Tells of what happens to a repository outside the surface. Undoing it unasked could lose data, so guard does not.

That is a change to shared state, such as a clone that turns shallow; the primary's HEAD moved from elsewhere; an
agent's commits that got past the checks; and two writers at work where one is allowed. An event leads to a look, and
git's traces say who it was.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.model.writer import UNKNOWN, Writer
from guard.core.syntax.git_command import CommandLine
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.writers.origin import Origins
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.git.probe import latest_lines, reflog_path
from guard.git.shared_state import CheckedOut, SharedState, read_checkouts, read_shared_state, read_stash_log
from guard.store.notices import Notice, NoticeEvent, load_noticed, save_noticed
from guard.store.store import Store
from guard.system.files import Stamp, stamp_of
from guard.watcher.events import Event, Watches
from guard.watcher.shared import SharedParts
from guard.watcher.unchecked import MOST_COMMITS, TRACED_COMMANDS, Unchecked, can_be_weighed, is_suspect, unchecked_by

_PLACES = (
    "shallow", "config", "config.worktree", "packed-refs", "HEAD", "worktrees", "logs/refs/stash", "refs/replace",
    "reftable/tables.list",
)  # fmt: skip
# The git commands that can cause each, and a word that is then on their command line.
_CAUSES: dict[NoticeEvent, tuple[tuple[str, ...], str]] = {
    "shallow": (("fetch", "pull"), r"--(?:depth|deepen|shallow-|update-shallow)"),
    "partial": (("fetch", "config"), r"--filter|(?i:remote\..*\.promisor)"),
    "sparse": (("sparse-checkout", "config"), r"init|set|(?i:core\.sparsecheckout)"),
    "replace": (("replace", "update-ref", "fetch"), r"[^-]"),
    "stash": (("stash",), r"(?:pop|drop|clear|branch)$"),
    "pruned": (("worktree", "gc"), r"prune$|$"),
}
# So that the command behind an event has ended, and has said who it was.
_SETTLING_SECONDS = 0.3
# A worktree's volume may come back a little after git has pruned it.
_RECHECK_SECONDS, _RECHECKS = 2.0, 5
_HEAD_COMMANDS = ("checkout", "switch", "symbolic-ref")
_AGENT_MOVES, _AGENT_MOVES_SECONDS = 3, 300
_SAME_TIME_SECONDS = 600
_MOST_NAMED = 5


class _Command(NamedTuple):
    """A git that ran in this repository."""

    trace: Trace
    line: CommandLine


class NoticeWatch:
    """A job for the watcher's schedule, on one repository."""

    def __init__(self, shared: SharedParts, repo: Repo) -> None:
        self._shared, self._repo = shared, repo
        self._watches = Watches(shared.source, self)
        self._baseline: Baseline | None = None
        self._state: SharedState | None = None
        self._checkouts: dict[str, CheckedOut] = {}
        self._stashes: dict[str, str] = {}  # also those that have come and gone since the last step
        self._stashed_in: dict[str, str] = {}
        self._seen_moves: set[tuple[int, float]] = set()  # the pid and start of each git that was weighed already
        self._seen_suspects: set[tuple[int, float]] = set()  # likewise
        self._explained: set[int] = set()  # offsets in the primary's reflog
        self._agent_moves: list[float] = []
        self._reflogs: dict[str, Stamp | None] = {}  # by a worktree's git directory
        self._committed_at: dict[str, float] = {}  # likewise
        self._watched_since = self._last_step = time.time()
        self._rechecks_left = 0
        self._has_told_of_jj = False

    def follow(self, baseline: Baseline | None) -> None:
        """Go by this baseline from now on, or stop for None. The first step only learns how things stand."""
        self._baseline = None if self._repo.is_user else baseline
        if self._baseline and self._state is None:
            self.step()
        else:
            self.look_soon()

    def look_soon(self) -> None:
        self._shared.schedule.soon(self, _SETTLING_SECONDS)

    def on_event(self, event: Event) -> None:
        if event.path.endswith(("/stash", "/logs/refs")):
            self._stashes = self._stashes | read_stash_log(self._repo)
        self.look_soon()

    def step(self) -> float | None:
        baseline = self._baseline
        if baseline is None or not locate.is_git_dir(self._repo.git_dir):
            self._watches.clear()
            self._shared.trace_reader.on_suspect.pop(self._repo.git_dir, None)
            self._state = None
            return None
        with suppress(GuardError, OSError):  # the next event tries again, and the look at the surface reports it
            self._look(baseline)
        self._rechecks_left = max(0, self._rechecks_left - 1)
        return _RECHECK_SECONDS if self._rechecks_left else None

    def _look(self, baseline: Baseline) -> None:
        since, self._last_step = self._last_step, time.time()
        worktrees = locate.linked_worktrees(self._repo.git_dir)
        self._renew_watches(baseline, worktrees)
        self._check_head(baseline)
        if baseline.policy.writers == "one":
            self._check_writers(baseline, worktrees, since)
        self._check_shared_state(baseline, since)
        self._shared.trace_reader.on_suspect[self._repo.git_dir] = self.look_soon
        if "checks" not in baseline.policy.rules_off:
            self._check_unchecked(baseline)

    def _renew_watches(self, baseline: Baseline, git_dirs: Collection[str]) -> None:
        self._watches.begin()
        for place in _PLACES:
            self._watches.name_in_folder(self._repo.absolute(place))
        for folder in ("refs/replace", "worktrees"):
            self._watches.whole_folder(self._repo.absolute(folder))
        for git_dir in git_dirs:
            for name in ("HEAD", "gitdir"):
                self._watches.name_in_folder(f"{git_dir}/{name}")
            if baseline.policy.writers == "one":
                self._watches.name_in_folder(reflog_path(git_dir))
        self._watches.end()

    def _commands(
        self, names: tuple[str, ...], fits: Callable[[tuple[str, ...]], bool], since: float
    ) -> list[_Command]:
        """Return the gits of these names that have run in this repository since then, and whose arguments fit."""
        found = []
        for trace in self._shared.trace_reader.traces():
            if trace.command in names and (trace.ended is None or trace.ended >= since):
                line = CommandLine.parse(trace.command, trace.process.argv)
                here = locate.locate(trace.process.folder or "/")
                if here and here.repo.git_dir == self._repo.git_dir and fits(line.arguments):
                    found.append(_Command(trace, line))
        return found

    def _writers_of(self, baseline: Baseline, commands: list[_Command]) -> list[Writer]:
        origins = Origins(baseline, baseline.snapshot, self._shared.settings.agent_processes)
        return [origins.writer_of_trace(command.trace, command.line) for command in commands]

    def _tell(self, kind: str, event: str, detail: str, fix: str, writer: Writer | None = None) -> None:
        fields = {"writer": writer._asdict()} if writer else {}
        self._shared.recorder.note(
            kind, detail, repo=self._repo, event=event, fix=fix, severity="high", alert=True, **fields
        )

    def _tell_of_activity(
        self, event: str, who: list[str], detail: str, fix: str, writer: Writer | None = None
    ) -> None:
        # Activity goes on, so the same is not told again for a while.
        if self._shared.store.notes("activity").is_first_time(repr((self._repo.id, event, who))):
            self._tell("activity", event, detail, fix, writer)

    # Shared state

    def _check_shared_state(self, baseline: Baseline, since: float) -> None:
        repo = self._repo
        stashes, self._stashes = self._stashes, {}
        state, checkouts = read_shared_state(repo), read_checkouts(repo)
        before, self._state = self._state, state
        earlier, self._checkouts = self._checkouts, checkouts
        if before is None:
            return
        stashes = before.stashes | stashes
        self._place_stashes(stashes | state.stashes, earlier, since)
        gone = dict(each for git_dir, each in earlier.items() if not os.path.lexists(git_dir))
        if gone:
            self._rechecks_left = _RECHECKS + 1
        noticed = load_noticed(self._shared.store, repo)
        lasting = [notice for notice in noticed.notices if notice.lasts(repo, state)]
        present = {each.path for each in checkouts.values()}
        forgotten = {path: head for path, head in (noticed.forgotten | gone).items() if path not in present}
        pruned = [_pruned(path) for path in forgotten if locate.is_pruned(repo, path)]
        for notice in (*_changes(repo, before._replace(stashes=stashes), state), *pruned):
            is_known = any((notice.event, notice.subject) == (other.event, other.subject) for other in lasting)
            if not is_known and self._tell_of_change(baseline, notice, since):
                lasting.append(notice)
        self._stashed_in = {commit: path for commit, path in self._stashed_in.items() if commit in state.stashes}
        if (lasting, forgotten) != noticed:
            save_noticed(self._shared.store, repo, noticed._replace(notices=lasting, forgotten=forgotten))

    def _place_stashes(self, stashes: dict[str, str], earlier: dict[str, CheckedOut], since: float) -> None:
        """Note where each new stash was made. It names its branch; failing that, git's trace tells."""
        on_branch = {each.head: each.path for each in (*self._checkouts.values(), *earlier.values())}
        names, taking = _CAUSES["stash"]
        for commit in stashes.keys() - self._stashed_in.keys():
            branch = re.match(r"(?:WIP on|On) (\S+):", stashes[commit])
            if branch and (path := on_branch.get(f"refs/heads/{branch[1]}")):
                self._stashed_in[commit] = path
            else:
                makers = self._commands(names, lambda words: not _has_word(taking, words), since)
                folders = {maker.trace.process.folder for maker in makers}
                self._stashed_in[commit] = folders.pop() if len(folders) == 1 else ""

    def _tell_of_change(self, baseline: Baseline, notice: Notice, since: float) -> bool:
        """Return whether the change was worth a notice."""
        names, word = _CAUSES[notice.event]
        if notice.event == "pruned":
            since -= _RECHECK_SECONDS * _RECHECKS
        commands = self._commands(names, lambda words: _has_word(word, words), since)
        writers = self._writers_of(baseline, commands)
        writer = writers[-1] if len({(w.origin, w.worktree, w.agent) for w in writers}) == 1 else UNKNOWN
        detail = notice.detail
        if notice.event == "stash":
            made_in = self._stashed_in.get(notice.subject)
            taken_in = {command.trace.process.folder for command in commands}
            if not made_in or made_in in taken_in or not any(each.is_worktree_or_agent for each in writers):
                return False
            detail += f" than {escape(made_in)}, which made it"
        elif writer.origin == "owner" and notice.event != "pruned":
            return False
        self._tell("notice", notice.event, detail, notice.fix, writer)
        return True

    # Commits that got past the checks

    def _check_unchecked(self, baseline: Baseline) -> None:
        repo, weighed = self._repo, self._seen_suspects
        if repo.primary and os.path.isdir(f"{repo.primary}/.jj") and not self._has_told_of_jj:
            from guard.engine.unchecked import JJ, tell_of_skipper  # most watchers never need these

            self._has_told_of_jj = True
            tell_of_skipper(self._shared.store, JJ, repo, repo.primary, repo.git_dir)
        now = time.time()
        commands = self._commands(TRACED_COMMANDS, lambda words: True, self._watched_since)
        recent = [command.trace for command in commands]
        self._seen_suspects = set()
        for command in (each for each in commands if is_suspect(each.trace)):
            if not can_be_weighed(command.trace, now):
                self.look_soon()
                continue
            self._seen_suspects.add(identity := (command.trace.process.pid, command.trace.started))
            if identity not in weighed:
                (writer,) = self._writers_of(baseline, [command])
                if writer.agent and (unchecked := unchecked_by(command.trace, baseline, recent)):
                    self._tell_of_unchecked(unchecked, writer)

    def _tell_of_unchecked(self, unchecked: Unchecked, writer: Writer) -> None:
        # Each is journalled, but one agent's repeats make one alert a day.
        commits, done = unchecked.commits, "pushed" if unchecked.is_push else "committed"
        listed = ", ".join(f'{each.id[:10]} "{safe_text(each.subject)[:60]}"' for each in commits[:_MOST_NAMED])
        if len(commits) > _MOST_NAMED:
            listed += " and more" if len(commits) == MOST_COMMITS else f" and {len(commits) - _MOST_NAMED} more"
        occasion = repr((self._repo.id, "unchecked", done, writer.agent, writer.worktree))
        self._shared.recorder.note(
            "notice",
            f"an agent {done} {listed} past {' and '.join(unchecked.hooks)}, with {unchecked.how}",
            repo=self._repo,
            event="unchecked",
            commits=[each.id for each in commits],
            fix="Run the project's checks on them before they are merged.",
            severity="high",
            alert=self._shared.store.notes("agent-alerts").is_first_time(occasion),
            writer=writer._asdict(),
        )

    # The primary's HEAD

    def _check_head(self, baseline: Baseline) -> None:
        weighed, self._seen_moves = self._seen_moves, set()
        moves = [trace for trace in self._shared.trace_reader.traces() if trace.command in _HEAD_COMMANDS]
        for trace in sorted(moves, key=lambda each: each.started):
            if not self._repo.primary or trace.process.folder != self._repo.primary:
                continue
            if trace.ended is None:
                self._rechecks_left = max(self._rechecks_left, 2)  # its end, after a slow hook, raises no event
                continue
            identity = trace.process.pid, trace.started
            self._seen_moves.add(identity)
            if identity in weighed or trace.ended < self._watched_since:
                continue
            command = _Command(trace, CommandLine.parse(trace.command, trace.process.argv))
            if target := self._new_head(command):
                (writer,) = self._writers_of(baseline, [command])
                self._tell_of_move(writer, target, trace.started)

    def _new_head(self, command: _Command) -> str:
        """Return where it moved HEAD. Empty if it only restored files, or named the branch that was checked out."""
        trace, line = command
        words = [word for word in line.arguments if word == "-" or not word.startswith("-")]
        if line.command == "symbolic-ref":
            is_own_head = "/worktrees/" not in (line.git_dir or trace.process.variables.get("GIT_DIR", ""))
            return safe_text(words[-1]) if is_own_head and words[-2:-1] == ["HEAD"] else ""
        reflog = latest_lines(self._repo.git_dir)
        self._explained &= {logged.offset for logged in reflog}
        for logged in reflog:
            move = re.fullmatch(r"checkout: moving from (?P<source>\S+) to (?P<target>.+)", logged.reason)
            is_then = int(trace.started) - 1 <= logged.time <= (trace.ended or trace.started) + 1
            if not move or move["source"] == move["target"] or not is_then or logged.offset in self._explained:
                continue
            if any(word == "-" or f"/{word}".endswith(f"/{move['target']}") for word in words or ["HEAD"]):
                self._explained.add(logged.offset)
                return safe_text(move["target"])
        return ""

    def _tell_of_move(self, writer: Writer, target: str, moved_at: float) -> None:
        if writer.origin == "worktree":
            detail = f"the primary's HEAD was moved to {target} from a linked worktree"
        elif writer.origin == "agent":
            recent = [at for at in self._agent_moves if abs(moved_at - at) < _AGENT_MOVES_SECONDS]
            self._agent_moves = [*recent, moved_at][-_AGENT_MOVES:]
            if len(self._agent_moves) < _AGENT_MOVES:
                return
            detail = f"the primary's HEAD was moved by agents three times in five minutes, last to {target}"
        else:
            return
        fix = "Give each agent a place of its own, and start it there: guard workspace new NAME --prompt"
        self._tell_of_activity("head", [writer.worktree or ""], detail, fix, writer)

    # Two writers where one is allowed

    def _check_writers(self, baseline: Baseline, worktrees: dict[str, str], since: float) -> None:
        now, has_new_commit = time.monotonic(), False
        earlier, self._reflogs = self._reflogs, {git_dir: stamp_of(reflog_path(git_dir)) for git_dir in worktrees}
        for git_dir, stamp in self._reflogs.items():
            is_new = stamp and stamp != earlier.get(git_dir) and stamp.written_at >= since - 1
            is_owners = worktrees[git_dir] in baseline.policy.owner_worktrees
            if is_new and not is_owners and _has_just_committed(git_dir, since):
                self._committed_at[git_dir], has_new_commit = now, True
        self._committed_at = {
            git_dir: at
            for git_dir, at in self._committed_at.items()
            if git_dir in worktrees and now - at < _SAME_TIME_SECONDS
        }
        if not has_new_commit or len(self._committed_at) < 2:
            return
        active = {worktrees[git_dir] for git_dir in self._committed_at}
        unmerged = _with_unmerged_work(self._shared.store, self._repo, active)
        if len(unmerged) > 1:
            detail = f"one writer is allowed, but {' and '.join(map(escape, unmerged))} commit at the same time"
            fix = "Have agents take turns with `guard run --wait`, or allow it: guard protect --writers many"
            self._tell_of_activity("writers", unmerged, detail, fix)


def _has_just_committed(git_dir: str, since: float) -> bool:
    lines = latest_lines(git_dir)
    recent = [line for line in lines if line.time >= since - 2] or lines[-1:]
    return any(line.reason.startswith(("commit", "cherry-pick", "revert", "am:")) for line in recent)


def _with_unmerged_work(store: Store, repo: Repo, paths: set[str]) -> list[str]:
    """Return those of the worktrees whose work is not merged. The others have had their turn."""
    from guard.workspaces.commits import commits_of, progress_of, trunk_of  # most watchers never need these
    from guard.workspaces.inventory import workspaces_of

    unmerged = []
    with suppress(GuardError, OSError):  # in doubt, nobody is accused of working at the same time
        trunk = trunk_of(repo)
        for workspace in workspaces_of(store, repo):
            if workspace.path in paths and os.path.isdir(workspace.path):
                _, what_is_behind = progress_of(workspace, commits_of(workspace), trunk)
                if what_is_behind:
                    unmerged.append(workspace.path)
    return unmerged


def _has_word(pattern: str, words: tuple[str, ...]) -> bool:
    return any(re.match(pattern, word) for word in words or ("",))


def _notice(event: NoticeEvent, subject: str, detail: str, command: str) -> Notice:
    return Notice(event, subject, safe_text(detail), f"To mend it, run: {command}", time.time())


def _pruned(path: str) -> Notice:
    detail = f"the git directory of the live worktree {path} was pruned, so git fails there"
    return _notice("pruned", path, detail, f"guard workspace repair {quote(path)}")


def _changes(repo: Repo, before: SharedState, now: SharedState) -> Iterator[Notice]:
    git = f"git -C {quote(repo.path)}"
    if now.is_shallow and not before.is_shallow:
        detail = "the clone has turned shallow, so every worktree sees a history that is cut short"
        yield _notice("shallow", "", detail, f"{git} fetch --unshallow")
    for remote in sorted(now.promisors) if not before.promisors else ():
        unset_filter = f"{git} config --unset {quote(f'remote.{remote}.partialclonefilter')}"
        unset_promisor = f"{git} config --unset {quote(f'remote.{remote}.promisor')}"
        mend = f"{unset_filter}; {git} fetch --refetch {quote(remote)} && {unset_promisor}"
        yield _notice("partial", remote, f"the clone has turned partial, so it needs {remote} for new files", mend)
    if now.is_sparse and not before.is_sparse:
        detail = "the primary checkout has turned sparse, so files are missing from it"
        yield _notice("sparse", "", detail, f"{git} sparse-checkout disable")
    if now.replaced - before.replaced:
        replaced, *others = sorted(now.replaced - before.replaced)
        detail = f"a replace ref makes every worktree see another object for {replaced[:10]}"
        mend = f"{git} replace -d {quote(replaced)}"
        if others:
            detail, mend = f"{detail} and more", f"{mend}; {git} replace -l"
        yield _notice("replace", replaced, detail, mend)
    for commit in before.stashes.keys() - now.stashes.keys():
        message = safe_text(before.stashes[commit][:100])
        detail = f'the stash "{message}" was popped or dropped in another checkout'
        yield _notice("stash", commit, detail, f"{git} stash store -m {quote(message)} {commit}")
