"""Tells once of a tool that commits without running the project's hooks."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from guard.core.errors import GuardError
from guard.core.model.snapshot import Repo, digest_of
from guard.engine.gate_coverage import Checkout
from guard.engine.project_checks import HookReader
from guard.git.effective import hook_settings
from guard.store.store import Store

COMMIT_CHECKS, PUSH_CHECKS = ("pre-commit", "commit-msg"), ("pre-push",)


class Skipper(NamedTuple):
    """A tool that runs no hooks."""

    name: str
    habit: str


JJ = Skipper("jj", "runs no git hooks, not even guard's gate")


def checks_among(names: Collection[str], repo: Repo, checkout: str, git_dir: str) -> list[str]:
    """Return those of these hooks that the project has, whether or not this checkout can run them."""
    here = Checkout(checkout, hook_settings(repo, checkout, git_dir))
    primary = Checkout(repo.path, hook_settings(repo, repo.primary, repo.git_dir))
    return [check.name for check in HookReader(repo).checks(here, primary) if check.name in names]


def tell_of_skipper(store: Store, skipper: Skipper, repo: Repo, checkout: str, git_dir: str) -> str:
    """Return a warning, once for each repository. It is journalled too, since nobody may be watching the agent."""
    with suppress(GuardError, OSError):  # it can wait for the next commit
        skipped = checks_among((*COMMIT_CHECKS, "prepare-commit-msg", *PUSH_CHECKS), repo, checkout, git_dir)
        occasion = f"{skipper.name} skips the hooks of {repo.id}"
        if skipped and store.notes("agent-alerts").is_first_time(occasion):
            detail = f"{skipper.name} {skipper.habit}, so it skips {', '.join(skipped)}"
            fix = "Run the project's checks in CI too, or have the agent run them before it commits."
            entry = {"id": digest_of(occasion.encode())[:10], "kind": "agent", "repo": repo}
            # The journal takes an id once.
            if store.journal.append_all([{**entry, "detail": detail, "fix": fix, "severity": "high", "alert": True}]):
                return f"guard: {detail}. {fix}"
    return ""
