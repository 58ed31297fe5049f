"""Whom a finding affects: which checkouts, and which of git's operations. In doubt it reaches everything."""

import posixpath
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from guard.core.model.snapshot import Entry
from guard.core.syntax.keys import chooses_hooks, key_shape, matches_any

Operation = Literal["commit", "push", "checkout"]
Operations = tuple[Operation, ...]
ALL_OPERATIONS: Operations = ("commit", "push", "checkout")


class Reach(NamedTuple):
    """The operations that a change alters, and the checkouts in which it does."""

    operations: Operations = ALL_OPERATIONS
    checkouts: tuple[str, ...] | None = None  # None is all of them, future ones too

    def alters(self, operation: Operation, checkout: str) -> bool:
        return operation in self.operations and (self.checkouts is None or checkout in self.checkouts)

    def to_json(self) -> dict[str, Any]:
        return {"checkouts": "all" if self.checkouts is None else list(self.checkouts), "alters": list(self.operations)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Reach":
        return cls(tuple(data["alters"]), None if data["checkouts"] == "all" else tuple(data["checkouts"]))


EVERYTHING = Reach()

# What is altered, and the keys by shape. The first match wins, and any other key alters every operation.
_KEYS: tuple[tuple[Operations, str], ...] = (
    (("commit", "push"), "gpg.* user.signingkey"),
    (("commit",),
     "user.* author.* committer.* commit.* core.editor trailer.* merge.* branch.*.mergeoptions pull.twohead "
     "pull.octopus core.excludesfile core.commentchar core.commentstring i18n.* rebase.* am.* apply.* rerere.* "
     "status.* diff.ignoresubmodules sequence.editor"),
    ((),
     "alias.* pager.* core.pager diff.* difftool.* mergetool.* interactive.* browser.* web.* man.* help.* guitool.* "
     "gui.* instaweb.* color.* column.* blame.* log.* grep.* format.* sendemail.* imap.* tar.* svn.* init.* tag.* "
     "mailmap.* advice.* clean.* gc.*expire* fetch.* pull.* remotes.* checkout.defaultremote remote.*.fetch "
     "remote.*.tagopt remote.*.prune* remote.*.skip*"),
    # A partial clone fetches as it checks out.
    (("push", "checkout"), "remote.*.uploadpack remote.*.promisor"),
    (("push",),
     "remote.* url.* push.* branch.*.remote branch.*.pushremote branch.*.merge http.* credential.* ssh.* protocol.* "
     "core.sshcommand core.askpass core.gitproxy transfer.* receive.* lfs.url lfs.pushurl submodule.*.url"),
)  # fmt: skip

_HOOKS: tuple[tuple[Operations, str], ...] = (
    (("commit",),
     "pre-commit pre-merge-commit prepare-commit-msg commit-msg post-commit post-merge post-rewrite pre-rebase "
     "applypatch-msg pre-applypatch post-applypatch pre-auto-gc"),
    (("push",), "pre-push"),
    (("checkout",), "post-checkout"),
    ((), "pre-receive update proc-receive post-receive post-update push-to-checkout sendemail-validate"),
)  # fmt: skip
# Git looks for these only once the gate has passed.
_HOOKS_AFTER_THE_GATE = ("commit-msg", "post-commit", "post-merge", "post-rewrite", "post-applypatch", "pre-auto-gc")


def operations_of_key(key: str) -> Operations:
    return _operations_of_shape(key_shape(key))


@lru_cache(maxsize=1024)
def _operations_of_shape(shape: str) -> Operations:
    return next((altered for altered, globs in _KEYS if matches_any(shape, globs)), ALL_OPERATIONS)


def operations_of_file(path: str, entry: Entry) -> Operations:
    if entry.role == "hook":
        name = _hook_name(path)
        return next((altered for altered, names in _HOOKS if name in names.split()), ALL_OPERATIONS)
    by_role: dict[str, Operations] = {
        "exclude": ("commit",),
        "attributes": ("commit", "checkout"),
        "legacy-remote": ("push",),
        "agent-settings": (),
    }
    return by_role.get(entry.role, ALL_OPERATIONS)


def steers_a_commits_helpers(key: str) -> bool:
    """Whether it can alter what a commit's hooks and filters make, as with a `git add` in pre-commit."""
    is_general = operations_of_key(key) == ALL_OPERATIONS and not chooses_hooks(key)
    return is_general or key.startswith("trailer.") or key_shape(key) in ("merge.*.driver", "core.excludesfile")


def runs_after_the_gate(path: str) -> bool:
    return _hook_name(path) in _HOOKS_AFTER_THE_GATE


def _hook_name(path: str) -> str:
    """Return a hook's name, or "" for a file in a folder below the hooks, which any hook may load."""
    folder, name = posixpath.split(path)
    is_hooks_folder = path.startswith("/") or posixpath.basename(folder) == "hooks"
    return name.removesuffix(".legacy") if is_hooks_folder else ""
