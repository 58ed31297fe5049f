"""A lost write is one that guard undid or kept out. Its writer may go on in the belief that it stands."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from guard.core.model.reach import Operation, Reach
from guard.core.model.snapshot import Entry
from guard.core.syntax.keys import Values, chooses_hooks, is_identity, key_shape, matches_any, split_key

Kind = Literal["push", "identity", "ignored", "attributes", "filter", "line ends", "checks"]
# Without such a write, a push may overwrite the wrong remote, or a commit may hold a secret.
CAN_DO_DAMAGE: tuple[Kind, ...] = ("push", "ignored", "attributes", "filter")

_KINDS_OF_KEYS: tuple[tuple[Kind, str], ...] = (
    ("identity", "user.signingkey user.useconfigonly commit.gpgsign gpg.*"),
    ("push",
     "remote.*.url remote.*.pushurl remote.*.push remote.*.mirror remote.*.receivepack remote.*.vcs remote.*.lfs* "
     "remote.pushdefault url.* branch.*.remote branch.*.pushremote branch.*.merge push.default push.followtags "
     "push.gpgsign push.pushoption push.recursesubmodules lfs.url lfs.pushurl"),
    ("ignored", "core.excludesfile"),
    ("attributes", "core.attributesfile"),
    ("filter", "filter.*.clean filter.*.process"),
    ("line ends", "core.autocrlf core.eol"),
)  # fmt: skip
_KINDS_OF_ROLES: dict[str, Kind] = {"exclude": "ignored", "attributes": "attributes", "legacy-remote": "push"}
_CHOOSE_THE_REMOTE = ("remote.pushdefault", "branch.*.pushremote", "branch.*.remote")


class Effect(NamedTuple):
    """One thing that a lost write would have changed."""

    kind: Kind
    reach: Reach
    key: str = ""
    # A key's values, or a file's one text. Only where the gate needs them to tell what is affected.
    old: Sequence[str] = ()
    new: Sequence[str] = ()
    is_global: bool = False  # of a file: the user's own, which ranks below the project's
    submodule: str | None = None  # its git directory; empty for the repository itself, and None for all alike

    def alters(self, operation: Operation, checkout: str, submodule: str) -> bool:
        is_in_reach = self.reach.checkouts is None or checkout in self.reach.checkouts
        is_in_git_dir = self.submodule in (None, submodule)
        return is_in_reach and is_in_git_dir and operation == ("push" if self.kind == "push" else "commit")


class LostWrite(NamedTuple):
    """What the gate needs to know of one incident. Its text for people is already redacted and escaped."""

    incident: str
    summary: str
    fingerprints: Sequence[str]
    effects: Sequence[Effect]
    checkout: str | None  # the writer's, escaped; None if it is not known
    by_agent: bool
    was_kept_out: bool
    time: float
    boot: str
    uptime: float
    is_for_agents: bool = False  # a person has undone it, and so knows

    def to_json(self) -> dict[str, Any]:
        effects = [{**effect._asdict(), "reach": effect.reach.to_json()} for effect in self.effects]
        return {**self._asdict(), "effects": effects}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "LostWrite":
        effects = [Effect(**{**each, "reach": Reach.from_json(each["reach"])}) for each in data["effects"]]
        return cls(**{**data, "effects": effects})


def effect_of_key(key: str, old: Values, new: Values, reach: Reach) -> Effect | None:
    kind = kind_of_key(key)
    if kind is None:
        return None
    if kind in ("ignored", "attributes") or key.startswith("url."):
        return Effect(kind, reach, key, [value or "" for value in old], [value or "" for value in new])
    return Effect(kind, reach, key)


def kind_of_key(key: str) -> Kind | None:
    if is_identity(key):
        return "identity"
    if chooses_hooks(key):
        return "checks"
    return next((kind for kind, globs in _KINDS_OF_KEYS if matches_any(key_shape(key), globs)), None)


def kind_of_file(path: str, entry: Entry, reach: Reach) -> Kind | None:
    if entry.role != "hook":
        return _KINDS_OF_ROLES.get(entry.role)
    name = posixpath.basename(path)
    can_refuse = not name.startswith("post-") and not name.endswith(".sample")
    return "checks" if can_refuse and {"commit", "push"}.intersection(reach.operations) else None


class Push(NamedTuple):
    """A push that has reached the gate."""

    remote: str  # its name, or the address that was given instead; empty if that is not known
    addresses: Collection[str]  # as configured, and as git has rewritten them
    names_remote: bool  # on its command line


def would_steer(effect: Effect, push: Push) -> bool:
    """Whether this push would have gone differently with the lost write. In doubt, it would."""
    section, subsection, _ = split_key(effect.key)
    if not push.remote:
        return True
    if key_shape(effect.key) in _CHOOSE_THE_REMOTE:
        return not push.names_remote
    if section == "remote":
        return subsection == push.remote
    if section == "url":
        return any(address.startswith((*effect.old, *effect.new)) for address in push.addresses)
    return True
