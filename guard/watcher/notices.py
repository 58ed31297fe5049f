"""Tells of changes to shared state outside the surface. Undoing one unasked could lose data, so guard does not."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.model.writer import UNKNOWN, Writer
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.writers.git_commands import CommandLine
from guard.engine.writers.origin import Origins
from guard.engine.writers.traces import Trace
from guard.git import locate
from guard.git.shared_state import CheckedOut, SharedState, read_checkouts, read_shared_state, read_stash_log
from guard.store.notices import Notice, NoticeEvent, load_noticed, save_noticed
from guard.watcher.events import Event, Watches

if TYPE_CHECKING:
    from guard.watcher.repo_watch import SharedParts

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


class NoticeWatch:
    """A job for the watcher's schedule, on one repository."""

    def __init__(self, shared: "SharedParts", repo: Repo) -> None:
        self._shared, self._repo = shared, repo
        self._watches = Watches(shared.source, self)
        self._baseline: Baseline | None = None
        self._state: SharedState | None = None
        self._checkouts: dict[str, CheckedOut] = {}
        self._stashes: dict[str, str] = {}  # also those that have come and gone since the last step
        self._stashed_in: dict[str, str] = {}
        self._last_step, self._rechecks_left = time.time(), 0

    def follow(self, baseline: Baseline | None) -> None:
        """None stops it. The first step only learns how things stand."""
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
            self._state = None
            return None
        with suppress(GuardError, OSError):  # the next event tries again, and the look at the surface reports it
            self._look(baseline)
        self._rechecks_left = max(0, self._rechecks_left - 1)
        return _RECHECK_SECONDS if self._rechecks_left else None

    def _look(self, baseline: Baseline) -> None:
        repo, since, self._last_step = self._repo, self._last_step, time.time()
        self._renew_watches()
        stashes, self._stashes = self._stashes, {}
        state, checkouts = read_shared_state(repo), read_checkouts(repo)
        before, self._state = self._state, state
        earlier, self._checkouts = self._checkouts, checkouts
        if before is None:
            return
        stashes = before.stashes | stashes
        self._place_stashes(stashes | state.stashes, earlier, since)
        gone = dict(each for git_dir, each in earlier.items() if not os.path.lexists(git_dir))
        self._rechecks_left = _RECHECKS + 1 if gone else self._rechecks_left
        noticed = load_noticed(self._shared.store, repo)
        lasting = [notice for notice in noticed.notices if notice.lasts(repo, state)]
        present = {each.path for each in checkouts.values()}
        forgotten = {path: head for path, head in (noticed.forgotten | gone).items() if path not in present}
        pruned = [_pruned(path) for path in forgotten if locate.is_pruned(repo, path)]
        for notice in (*_changes(repo, before._replace(stashes=stashes), state), *pruned):
            if all(notice[:2] != other[:2] for other in lasting) and self._tell(baseline, notice, since):
                lasting.append(notice)
        self._stashed_in = {commit: path for commit, path in self._stashed_in.items() if commit in state.stashes}
        if (lasting, forgotten) != noticed:
            save_noticed(self._shared.store, repo, noticed._replace(notices=lasting, forgotten=forgotten))

    def _renew_watches(self) -> None:
        self._watches.begin()
        for place in _PLACES:
            self._watches.name_in_folder(self._repo.absolute(place))
        for folder in ("refs/replace", "worktrees"):
            self._watches.whole_folder(self._repo.absolute(folder))
        for git_dir in locate.linked_worktrees(self._repo.git_dir):
            for name in ("HEAD", "gitdir"):
                self._watches.name_in_folder(f"{git_dir}/{name}")
        self._watches.end()

    def _place_stashes(self, stashes: dict[str, str], earlier: dict[str, CheckedOut], since: float) -> None:
        """A stash names the branch that it was made on. Failing that, git's trace tells."""
        on_branch = {each.head: each.path for each in (*self._checkouts.values(), *earlier.values())}
        for commit in stashes.keys() - self._stashed_in.keys():
            branch = re.match(r"(?:WIP on|On) (\S+):", stashes[commit])
            if branch and (path := on_branch.get(f"refs/heads/{branch[1]}")):
                self._stashed_in[commit] = path
            else:
                makers = self._traces(("stash",), lambda words: not _has_word(_CAUSES["stash"][1], words), since)
                folders = {trace.process.folder for trace, _ in makers}
                self._stashed_in[commit] = folders.pop() if len(folders) == 1 else ""

    def _tell(self, baseline: Baseline, notice: Notice, since: float) -> bool:
        """Whether it was worth a notice."""
        commands, word = _CAUSES[notice.event]
        since -= _RECHECK_SECONDS * _RECHECKS * (notice.event == "pruned")
        traces = self._traces(commands, lambda words: _has_word(word, words), since)
        origins = Origins(baseline, baseline.snapshot, self._shared.settings.agent_processes)
        writers = [origins.writer_of_trace(trace, line) for trace, line in traces]
        writer: Writer = writers[-1] if len({(w.origin, w.worktree, w.agent) for w in writers}) == 1 else UNKNOWN
        if notice.event == "stash":
            made_in, taken_in = self._stashed_in.get(notice.subject), {trace.process.folder for trace, _ in traces}
            if not made_in or made_in in taken_in or not any(each.is_worktree_or_agent for each in writers):
                return False
            notice = notice._replace(detail=f"{notice.detail} than {escape(made_in)}, which made it")
        elif writer.origin == "owner" and notice.event != "pruned":
            return False
        fields = {"event": notice.event, "fix": notice.fix, "writer": writer._asdict(), "severity": "high"}
        self._shared.recorder.note("notice", notice.detail, repo=self._repo, alert=True, **fields)
        return True

    def _traces(
        self, commands: tuple[str, ...], fits: Callable[[tuple[str, ...]], bool], since: float
    ) -> list[tuple[Trace, CommandLine]]:
        """Of such commands in this repository since then."""
        found = []
        for trace in self._shared.spool.traces():
            if trace.command in commands and (trace.ended is None or trace.ended >= since):
                line, here = (
                    CommandLine.parse(trace.command, trace.process.argv),
                    locate.locate(trace.process.folder or "/"),
                )
                found += [(trace, line)] * bool(
                    here and here.repo.git_dir == self._repo.git_dir and fits(line.arguments)
                )
        return found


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
        unset = [
            f"{git} config --unset {quote(f'remote.{remote}.{key}')}" for key in ("partialclonefilter", "promisor")
        ]
        mend = f"{unset[0]}; {git} fetch --refetch {quote(remote)} && {unset[1]}"
        yield _notice("partial", remote, f"the clone has turned partial, so it needs {remote} for new files", mend)
    if now.is_sparse and not before.is_sparse:
        detail = "the primary checkout has turned sparse, so files are missing from it"
        yield _notice("sparse", "", detail, f"{git} sparse-checkout disable")
    for replaced in sorted(now.replaced - before.replaced)[:1]:
        others = len(now.replaced - before.replaced) > 1
        detail = f"a replace ref makes every worktree see another object for {replaced[:10]}{' and more' * others}"
        mend = f"{git} replace -d {quote(replaced)}" + f"; {git} replace -l" * others
        yield _notice("replace", replaced, detail, mend)
    for commit in before.stashes.keys() - now.stashes.keys():
        message = safe_text(before.stashes[commit][:100])
        detail = f'the stash "{message}" was popped or dropped in another checkout'
        yield _notice("stash", commit, detail, f"{git} stash store -m {quote(message)} {commit}")
