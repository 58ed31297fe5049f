"""What a person approved: a snapshot, the repository's identity and its policy."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from guard.core.model.finding import Finding
from guard.core.model.snapshot import COVERS, Cover, Repo, Snapshot

Mode = Literal["alert", "revert", "strict"]
MODES: tuple[Mode, ...] = ("alert", "revert", "strict")
DEFAULT_MODE: Mode = "revert"
GateMode = Literal["refuse", "warn", "off"]
# What agents' hooks refuse: skipping the project's checks, writes to the surface, changes to other shared state,
# and commits past a gate that will not run.
RuleGroup = Literal["checks", "writes", "shared", "gate"]
RULE_GROUPS: tuple[RuleGroup, ...] = ("checks", "writes", "shared", "gate")
# A file that guard cannot read may hold anything, so to allow changes to it is not to allow these.
_BLINDING_RULES = ("agent/unreadable", "config/unparseable", "file/special", "file/unreadable", "file/oversize")


class AllowRule(NamedTuple):
    """Keys or paths whose changes a person has approved in advance.

    `=NAME` is no glob: it names one key or path, and lets only the pinned states through, whatever their severity.
    """

    glob: str
    pins: tuple[str, ...] = ()  # fingerprints of the critical changes that it lets through

    def names(self, finding: Finding) -> bool:
        if self.glob.startswith("="):
            return self.glob[1:] == (finding.key or finding.path)
        if finding.key is not None and fnmatchcase(finding.key.lower(), self.glob.lower()):
            return True
        return fnmatchcase(finding.path, self.glob)

    def allows(self, finding: Finding) -> bool:
        needs_a_pin = finding.severity == "critical" or finding.rule in _BLINDING_RULES or self.glob.startswith("=")
        return self.names(finding) and (not needs_a_pin or finding.fingerprint in self.pins)


class Policy(NamedTuple):
    """How one repository is guarded."""

    mode: Mode = DEFAULT_MODE
    gate: GateMode = "off"
    allow: tuple[AllowRule, ...] = ()
    owner_worktrees: tuple[str, ...] = ()
    writers: Literal["one", "many"] = "many"
    # False for the user's baseline while it covers only what is harmful.
    all_keys: bool = True
    rules_off: tuple[RuleGroup, ...] = ()


class Identity(NamedTuple):
    """Tells a repository from another at the same path. Either half is enough."""

    token: str = ""  # a random text kept in the git directory; survives copying and backups
    birth: str = ""  # the folder's inode and generation; survives the token's deletion

    def matches(self, other: "Identity") -> bool:
        return not any(self) or any(mine and mine == theirs for mine, theirs in zip(self, other, strict=True))


class Baseline(NamedTuple):
    """The approved state of one repository, or of the global config."""

    repo: Repo
    identity: Identity
    policy: Policy
    snapshot: Snapshot
    digest: str = ""  # of the signed document; empty until it is signed

    @property
    def not_covered(self) -> list[Cover]:
        """What it lacks because an earlier release made it."""
        return [
            cover
            for cover in COVERS
            if (self.repo.is_user or cover == "agents") and cover not in self.snapshot.coverage
        ]

    @property
    def covers_too_little(self) -> bool:
        return bool(self.not_covered)

    def to_json(self) -> dict[str, Any]:
        policy = {**self.policy._asdict(), "allow": [[rule.glob, list(rule.pins)] for rule in self.policy.allow]}
        return {
            "repo": self.repo._asdict(),
            "identity": self.identity._asdict(),
            "policy": policy,
            "snapshot": self.snapshot.to_json(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], digest: str) -> "Baseline":
        policy = Policy(**data["policy"])
        policy = policy._replace(
            allow=tuple(AllowRule(glob=glob, pins=tuple(pins)) for glob, pins in policy.allow),
            owner_worktrees=tuple(policy.owner_worktrees),
            rules_off=tuple(policy.rules_off),
        )
        snapshot = Snapshot.from_json(data["snapshot"])
        return cls(Repo(**data["repo"]), Identity(**data["identity"]), policy, snapshot, digest)


def policy_in_force(baseline: Baseline, all_baselines: Callable[[], Iterable[Baseline]]) -> Policy:
    """The global config serves every repository, so it has the strictest of their modes and all their owners."""
    if not baseline.repo.is_user:
        return baseline.policy
    policies = [baseline.policy, *(other.policy for other in all_baselines())]
    return baseline.policy._replace(
        mode=max((policy.mode for policy in policies), key=MODES.index),
        owner_worktrees=tuple(path for policy in policies for path in policy.owner_worktrees),
    )
