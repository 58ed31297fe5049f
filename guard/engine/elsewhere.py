"""What the rules may learn from the store beyond the baseline in hand."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Standing, config_of
from guard.core.model.snapshot import CONFIG_ROLES, Repo, template_digest
from guard.core.syntax.keys import is_identity
from guard.core.text.redact import escape, safe_key, safe_value
from guard.git.facts import RepoFacts
from guard.store.store import USER, Store


class KnownElsewhere:
    """Answers for one inspection of one repository. What is damaged vouches for nothing."""

    def __init__(self, store: Store, repo: Repo) -> None:
        self._store, self._repo = store, repo
        self.to_take_in: dict[str, str] = {}  # a safe line for a person, by digest

    @property
    def trace_config(self) -> str:
        from guard.engine.writers.trace_folder import trace_config_path  # a clean check stays light

        return trace_config_path(self._store.folders)

    def user_baseline(self) -> Baseline | None:
        return self._store.baseline(USER)

    def predates_its_rule(self, name: str, value: str) -> bool:
        digest = template_digest(self._repo.id, [name, value])
        with suppress(GuardError):
            user = self.user_baseline()
            if user and "newer rules" in user.not_covered:
                self.to_take_in[digest] = f"{escape(self._repo.path)}: {safe_key(name)} = {safe_value(name, value)}"
                return True
            return user is not None and digest in user.snapshot.taken_in
        return False

    def standing_of(self, value: str, git_dir: str) -> Standing:
        from guard.store.workspace_records import Records  # as above

        records = Records(self._store)
        with suppress(GuardError):
            own = records.of_worktree(git_dir)
            if own and value in own.identity and own.is_of_worktree(git_dir):
                return "given"
        with suppress(GuardError):
            if value in self._identities_in(filter(None, [self.user_baseline()])):
                return "approved"
        if value in self._identities_of_repositories:
            return "approved"
        with suppress(GuardError):
            if any(value in record.identity for record in records.of(self._repo)):
                return "another's"
        return "unknown"

    @cached_property
    def _identities_of_repositories(self) -> set[str]:
        return set(self._identities_in(self._store.sound_repo_baselines()))

    def _identities_in(self, baselines: Iterable[Baseline]) -> Iterator[str]:
        facts = RepoFacts(self._repo, self._store.contents.read)
        for entry in {e for each in baselines for e in each.snapshot.entries.values() if e.role in CONFIG_ROLES}:
            with suppress(GuardError):
                # Git runs for each file that is parsed, and most name nobody.
                if entry.kind == "file" and any(word in facts.content(entry).lower() for word in (b"name", b"email")):
                    yield from (value for key, value in config_of(entry, facts) or () if value and is_identity(key))
