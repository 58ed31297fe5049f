"""Works out what a write would have changed before it is taken back, and keeps track of who has been told."""

import os
import time
from collections.abc import Collection, Iterator, Sequence

from guard.core.decision.decide import Verdict
from guard.core.decision.lost_writes import Effect, LostWrite, effect_of_key, kind_of_file
from guard.core.errors import GuardError
from guard.core.model.facts import config_of
from guard.core.model.finding import Finding
from guard.core.model.reach import Reach
from guard.core.model.snapshot import CONFIG_ROLES, MAX_TEXT_BYTES, Entry, Repo
from guard.core.model.writer import Writer
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_text import findings_summary, is_restore
from guard.core.syntax.keys import Config, by_key, is_include
from guard.core.text.redact import escape
from guard.engine.inspection import Inspection, current_location
from guard.git import locate
from guard.git.view import read_config_with_includes
from guard.store.store import USER, Store
from guard.system.files import read_or_empty
from guard.system.processes import boot_id, uptime

# A mark for this covers all that could be said of a lost write, and ends its refusals.
EVERYTHING = "everything"
# The topic of the one line that says that a write was undone.
MENTION = "mention"
# The topic of the one refusal to a person who undid a write, and now commits what it would have kept back.
STAGED = "staged"
# The topic of a person's answer that a check shall not come back. The write's other effects still count.
DECLINED = "declined"


def lost_write_of(inspection: Inspection, verdict: Verdict, draft: JournalEntry) -> LostWrite:
    """Work out a verdict's lost write. The write must still be on disk, since it may name other files."""
    effects = [
        effect._replace(submodule=_submodule_of(finding, inspection))
        for finding in verdict.findings
        for effect in _effects_of(finding, inspection)
    ]
    if is_restore(draft):
        effects = [effect for effect in effects if effect.kind != "checks"]  # that question has just been answered
    return LostWrite(
        incident=draft["id"],
        summary=findings_summary(draft),
        fingerprints=[finding.fingerprint for finding in verdict.findings],
        effects=effects,
        checkout=checkout_of(verdict.writer, inspection.baseline.repo),
        by_agent=bool(verdict.writer.agent),
        was_kept_out=verdict.action == "prevented",
        time=time.time(),
        boot=boot_id(),
        uptime=uptime(),
    )


def checkout_of(writer: Writer, repo: Repo) -> str | None:
    """Return the writer's checkout, escaped, or None if it is not known, as mostly for the global config."""
    if writer.worktree:
        return writer.worktree
    if writer.origin == "unknown" or repo.is_user or not repo.primary:
        return None
    return escape(repo.primary)


def _submodule_of(finding: Finding, inspection: Inspection) -> str | None:
    """Return the git directory of the submodule that a finding is in. Each has an `origin` and excludes of its own."""
    baseline, snapshot = inspection.baseline, inspection.snapshot
    entry = snapshot.entries.get(finding.path) or baseline.snapshot.entries.get(finding.path)
    if baseline.repo.is_user or entry is None:
        return None
    scope = snapshot.git_dir_scope(entry.scope)
    return scope and baseline.repo.absolute(scope).rstrip("/")


def _effects_of(finding: Finding, inspection: Inspection) -> Iterator[Effect]:
    old, new = finding.old, finding.new
    if isinstance(old, Entry) or isinstance(new, Entry):
        sides = (old if isinstance(old, Entry) else None, new if isinstance(new, Entry) else None)
        yield from _effects_of_file(finding, *sides, inspection)
    elif finding.key and is_include(finding.key):
        folder = os.path.dirname(inspection.baseline.repo.absolute(finding.path))
        # A moved include changes which value wins, for any key that it sets.
        names = {*(new or ())} if finding.change == "moved" else {*(old or ())} ^ {*(new or ())}
        for name in filter(None, names):
            included = _config_at(os.path.join(folder, os.path.expanduser(name)))
            yield from _effects_between((), included, finding.reach)
    elif finding.key and (effect := effect_of_key(finding.key, old or (), new or (), finding.reach)):
        yield effect


def _effects_of_file(finding: Finding, old: Entry | None, new: Entry | None, look: Inspection) -> Iterator[Effect]:
    entry = new or old
    if entry is None or finding.severity == "low":
        return
    if entry.role in CONFIG_ROLES:
        yield from _effects_between(_config_in(old, look), _config_in(new, look), finding.reach)
    elif (kind := kind_of_file(finding.path, entry, finding.reach)) in ("ignored", "attributes"):
        is_global = look.baseline.repo.is_user
        yield Effect(kind, finding.reach, old=[_text_in(old, look)], new=[_text_in(new, look)], is_global=is_global)
    elif kind:
        yield Effect(kind, finding.reach)


def _effects_between(old: Config, new: Config, reach: Reach) -> Iterator[Effect]:
    before, after = by_key(old), by_key(new)
    for key in sorted({key for key, _ in before.items() ^ after.items()}):
        if effect := effect_of_key(key, before.get(key, ()), after.get(key, ()), reach):
            yield effect


def _config_at(path: str) -> Config:
    try:
        return read_config_with_includes(path)
    except GuardError:  # the revert matters more
        return ()


def _config_in(entry: Entry | None, inspection: Inspection) -> Config:
    if entry and entry.kind == "link":
        return _config_at(entry.target)
    try:
        return config_of(entry, inspection.facts) or ()
    except GuardError:  # the revert meets the same damage, and tells of it
        return ()


def _text_in(entry: Entry | None, inspection: Inspection) -> str:
    try:
        if entry and entry.kind == "file":
            return os.fsdecode(inspection.facts.content(entry))
    except GuardError:  # as above
        return ""
    return os.fsdecode(read_or_empty(entry.target, MAX_TEXT_BYTES, follow=True)) if entry and entry.target else ""


def texts_of(effect: Effect, checkout: str) -> tuple[str, str]:
    """Return a file's old and new text. A key names a file, which its writer may have filled in since."""
    if effect.key:
        return text_named(effect.old, checkout), text_named(effect.new, checkout)
    return effect.old[0], effect.new[0]


def text_named(values: Sequence[str | None], folder: str) -> str:
    """Return the text of the file that a key's last value names, from this folder."""
    if not values or not values[-1]:
        return ""
    path = os.path.join(folder, os.path.expanduser(values[-1]))
    return os.fsdecode(read_or_empty(path, MAX_TEXT_BYTES, follow=True))


class Told:
    """What the callers in one checkout have been told of lost writes, by topic.

    That a person was told does not count for an agent, if an agent was the writer, or may have been.
    """

    def __init__(self, store: Store, repo: Repo, checkout: str, *, is_agent: bool) -> None:
        self._git_dir = locate.git_dir_named_by(checkout) or repo.git_dir
        self._store, self._is_agent = store, is_agent
        self._marks = set(store.lost_writes.marks(self._git_dir))

    def of(self, lost: LostWrite, topic: str) -> bool:
        listeners = ("all",) if self._is_agent and (lost.by_agent or lost.is_for_agents) else ("all", "person")
        return any(f"{lost.incident}:{topic}:{listener}" in self._marks for listener in listeners)

    def note(self, told: Collection[tuple[LostWrite, str]], *, for_all: bool = False) -> bool:
        """Returns whether it could be kept."""
        listener = "all" if for_all or self._is_agent else "person"
        marks = (f"{lost.incident}:{topic}:{listener}" for lost, topic in told)
        return not told or self._store.lost_writes.add_marks(self._git_dir, marks)


def acknowledge(store: Store, incidents: Collection[str], *, is_agent: bool) -> list[LostWrite]:
    """Note that the caller knows of these lost writes. Return those that were news in the current checkout.

    `incidents` are ids or their beginnings. Without any, it is all that was lost from there.
    """
    here = current_location()
    if not (here and here.checkout):
        return []
    told, wanted = (
        Told(store, here.repo, here.checkout, is_agent=is_agent),
        tuple(each.lower() for each in incidents) or "",
    )
    checkouts = None if incidents else [here.checkout]
    found = (lost for repo_id in (here.repo.id, USER) for lost in store.lost_writes.load(repo_id, checkouts))
    chosen = [lost for lost in found if lost.incident.startswith(wanted)]
    told.note([(lost, EVERYTHING) for lost in chosen], for_all=bool(incidents))
    news = [lost for lost in chosen if lost.effects and not told.of(lost, EVERYTHING)]
    return [lost for lost in news if is_agent or not lost.is_for_agents]
