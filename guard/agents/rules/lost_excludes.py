"""A `git clean` that would delete files whose exclude guard has taken back. Git runs no gate for it."""

from collections.abc import Iterator

from guard.agents.refusal import Refusal, first_and_count
from guard.agents.rules.discarding import discarded_by, options_of
from guard.agents.shell.git_call import GitCall, GitPlace
from guard.agents.shell.rehearsal import Rehearsal
from guard.core.decision.lost_writes import Effect, LostWrite
from guard.engine.lost_writes import EVERYTHING, Told, texts_of
from guard.git.staged import staged_in
from guard.store.store import USER, Store


def cleans_what_was_excluded(store: Store, rehearsal: Rehearsal, git: GitCall, place: GitPlace) -> Refusal | None:
    options = options_of(git)
    discarded = discarded_by(git, options) if options else None
    if discarded is None or discarded.kinds != ("untracked",):  # with -x, they would have gone anyway
        return None
    if any(path.endswith("/.gitignore") for path in rehearsal.files.changes):
        return None  # the disk no longer tells what will be ignored
    discarded = discarded.seen_from(place.top, git.command.folder)
    for lost, effect in _lost_excludes(store, place):
        with staged_in(place.common_dir, place.top, place.git_dir, "") as staged:
            matched = staged.untracked_ignored_by(texts_of(effect, place.top)[1])
            spared = tuple(staged.untracked_folders()) if discarded.spares_folders else ()
        reached = (path for path in matched if discarded.reaches(path) and not path.startswith(spared))
        unnamed = (path for path in reached if path not in discarded.pathspecs)
        if paths := sorted(path for path in unnamed if rehearsal.files.exists(f"{place.top}/{path}")):
            why = f"A change was taken back ({lost.summary}), so git no longer ignores {first_and_count(paths)}"
            why += ", and this would delete that."
            instead = "To keep it, list it in .gitignore. If it may go, remove it by name. Then run this again."
            return Refusal("gate", "lost-exclude", why, instead, place.location.repo, (paths[0], "removed"))
    return None


def _lost_excludes(store: Store, place: GitPlace) -> Iterator[tuple[LostWrite, Effect]]:
    repo, checkout = place.location.repo, place.location.checkout
    submodule = place.common_dir if place.is_submodule else ""
    told = Told(store, repo, checkout, is_agent=True)
    for lost in (each for repo_id in (repo.id, USER) for each in store.lost_writes.load(repo_id, [checkout])):
        for effect in () if told.of(lost, EVERYTHING) else lost.effects:
            if effect.kind == "ignored" and effect.alters("commit", place.top, submodule):
                yield lost, effect
