"""Compares a snapshot with the baseline and returns the findings."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from guard.core.comparison.global_config import GlobalFiles, KeyJudge
from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Facts, Versioning, config_of
from guard.core.model.finding import SEVERITIES, UNCOMMITTED, Finding, Risk, change_between
from guard.core.model.reach import Reach, operations_of_file, operations_of_key
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    MAX_CHANGED_BYTES,
    MAX_CHANGED_VALUES,
    SMALL_FILE_BYTES,
    Entry,
    Role,
    Snapshot,
    is_within,
)
from guard.core.rules import agent_settings, config_routine, file_rules
from guard.core.rules.config_change import ApprovedConfig, ConfigFile, KeyChange, ValuesByKey
from guard.core.rules.config_risks import BREAKS_WORKTREES, MOVED_INCLUDE, NEWER_RULES, SWITCHES_INCLUDE_ON, risk_of
from guard.core.rules.file_rules import FileChange
from guard.core.syntax.keys import (
    Config,
    KeyIndex,
    Values,
    chooses_hooks,
    index_of,
    is_include,
    key_shape,
    moved_includes,
    split_key,
)

# They steer a plain push of one branch, so they reach the checkouts that are on it.
_UPSTREAM_SHAPES = ("branch.*.remote", "branch.*.pushremote", "branch.*.merge")


def compare(baseline: Baseline, current: Snapshot, facts: Facts) -> list[Finding]:
    """The findings, worst first."""
    if current.entries == baseline.snapshot.entries:
        return []
    comparison = _Comparison(baseline, current, facts)
    findings = comparison.findings()
    if baseline.repo.is_user:
        files = GlobalFiles(baseline.snapshot, current, facts)
        findings = files.by_their_effect(findings)
        if not baseline.policy.all_keys:
            findings = files.harmful(findings, comparison.risk_of_global_key)
    earlier = set(baseline.snapshot.approved_before)
    findings = [f for f in findings if not any(rule.allows(f) for rule in baseline.policy.allow)]
    if earlier:
        findings = [f._replace(was_approved_before=f.fingerprint in earlier) for f in findings]
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), f.path, f.key or ""))


def global_key_judge(baseline: Baseline, facts: Facts) -> KeyJudge:
    return _Comparison(baseline, baseline.snapshot, facts).risk_of_global_key


class _Comparison:
    """One comparison of a snapshot with a baseline, and what it has worked out so far."""

    def __init__(self, baseline: Baseline, current: Snapshot, facts: Facts) -> None:
        self.repo, self.policy, self.approved = baseline.repo, baseline.policy, baseline.snapshot
        self.current, self.facts = current, facts
        self._approved_by_scope: dict[str, ApprovedConfig] = {}
        self._keys_by_digest: dict[str, KeyIndex] = {}

    def findings(self) -> list[Finding]:
        findings: list[Finding] = []
        changes = []
        for change in self._changes():
            if change.entry.role != "agent-settings":
                changes.append(change)
            elif finding := agent_settings.finding_for(change, is_users=self.repo.is_user):
                findings.append(finding._replace(reach=self._reach(finding, change.entry)))
        versioning = self._versioning(changes)
        for change in changes:
            for finding in self._judge(change, versioning.get(change.path)):
                revertible = finding.revertible and self._may_write(change)
                findings.append(finding._replace(revertible=revertible, reach=self._reach(finding, change.entry)))
        return findings

    def _reach(self, finding: Finding, entry: Entry) -> Reach:
        if finding.rule == SWITCHES_INCLUDE_ON.rule:
            return Reach()  # whatever the included file sets
        operations = operations_of_key(finding.key) if finding.key else operations_of_file(finding.path, entry)
        if finding.key and finding.path == "config" and key_shape(finding.key) in _UPSTREAM_SHAPES:
            return Reach(operations, self.facts.checkouts_on(split_key(finding.key)[1]))
        if finding.rule in (file_rules.MANAGER_OVERRIDE.rule, UNCOMMITTED.rule) and not entry.scope:
            return Reach(operations, (self.repo.primary,))  # each checkout has its own
        worktree = self.current.worktrees.get(entry.scope)
        # A submodule's config is left to reach everything: git works in submodules as it commits and pushes.
        if (
            entry.role in ("worktree-config", "pointer", "agent-settings")
            and worktree
            and worktree.root
            and "modules/" not in entry.scope
        ):
            return Reach(operations, (worktree.root,))
        # `git worktree add` copies the primary's file into the new worktree.
        if finding.path == "config.worktree" and self.repo.primary and "checkout" not in operations:
            return Reach(operations, (self.repo.primary,))
        return Reach(operations)

    def _changes(self) -> Iterator[FileChange]:
        old_entries, new_entries = self.approved.entries, self.current.entries
        unseen = tuple(p + "/" for p, entry in new_entries.items() if entry.kind in ("unreadable", "oversize"))
        roots_now = {"", *(tree.root for tree in self.current.worktrees.values())}
        unseen += tuple(tree.root + "/" for tree in self.approved.worktrees.values() if tree.root not in roots_now)
        differing = {path for path, entry in new_entries.items() if entry != old_entries.get(path)}
        for path in differing | (old_entries.keys() - new_entries.keys()):
            old, new = old_entries.get(path), new_entries.get(path)
            if (old and new and old.state == new.state) or (new is None and path.startswith(unseen)):
                continue
            is_new = not path.startswith("/") and self._is_new_git_dir((new or old_entries[path]).scope)
            if is_new:
                # What was approved here belonged to a git directory that has gone.
                old = None
            if old or new:
                yield FileChange(path, old, new, self.approved, self.facts, is_new)

    def _is_new_git_dir(self, scope: str) -> bool:
        return scope != "" and scope not in self._lasting_scopes

    @cached_property
    def _lasting_scopes(self) -> set[str]:
        """Worktrees and submodules that were there at the approval and have been ever since."""
        now = self.current.worktrees
        ended = tuple(
            scope
            for scope, tree in self.approved.worktrees.items()
            if scope not in now or now[scope].birth != tree.birth or (tree.root and not now[scope].root)
        )
        scopes = {*self.approved.worktrees, *(set(self.approved.submodules) & set(self.current.submodules))}
        return {scope for scope in scopes if not scope.startswith(ended)}

    def _versioning(self, changes: list[FileChange]) -> Mapping[str, Versioning]:
        files = {c.path: c.new for c in changes if c.entry.role != "pointer" and self._is_in_primary(c.path)}
        try:
            return self.facts.versioning(files) if files else {}
        except GuardError:
            # A corrupt index or a slow git must neither hide the other findings nor make these look harmless.
            return dict.fromkeys(files, "unknown")

    def _is_in_primary(self, path: str) -> bool:
        if self.repo.is_user or not is_within(path, self.repo.primary):
            return False
        return len(self.current.worktree_holding(path)) < len(self.repo.primary)

    @cached_property
    def _behind_links(self) -> tuple[str, ...]:
        entries = (*self.approved.entries.items(), *self.current.entries.items())
        return tuple(path + "/" for path, entry in entries if entry.kind == "link" and not entry.link)

    def _may_write(self, change: FileChange) -> bool:
        entry, path = change.entry, change.path
        if entry.role in ("pointer", "layout"):
            return entry.mend is not None
        if (path + "/").startswith(self._behind_links):
            return False  # a folder above is the link, and that folder is not guard's
        if self.repo.is_user:
            return change.old is not None or "/.git/" not in path
        # A linked worktree's files are somebody's work.
        return not (path.startswith("/") and self.current.worktree_holding(path) and not self._is_in_primary(path))

    def _judge(self, change: FileChange, versioning: Versioning | None) -> Iterator[Finding]:
        if file_rules.is_masked_by_a_sandbox(change):
            return
        if change.entry.role in CONFIG_ROLES:
            yield from self._judge_config(change, versioning)
            return
        if change.path in self.approved.hidden:
            versioning = "hidden"
        if versioning == "committed" or file_rules.is_routine(change):
            return
        if versioning == "unknown":
            # It may be somebody's tracked work, so it is not reverted.
            finding = change.finding(file_rules.risk_of(change))
            yield finding._replace(revertible=False, unsettled=True, is_versioning_unknown=True)
        elif versioning in ("modified", "untracked"):
            # A checkout writes files before it moves HEAD. An older edit must not slow every commit.
            unsettled = self.facts.may_be_in_checkout(change.path)
            risk = file_rules.risk_of_uncommitted(change, is_shared=self._is_run_by_worktrees(change.path))
            yield change.finding(risk)._replace(revertible=False, unsettled=unsettled)
        else:
            yield change.finding(file_rules.risk_of(change))

    def _is_run_by_worktrees(self, path: str) -> bool:
        """Whether a link in the git directory, or an absolute `core.hooksPath`, leads to this file of the primary."""
        entries = self.approved.entries.items()
        places = [entry.target for name, entry in entries if entry.role == "hook" and not name.startswith("/")]
        for _, keys in self._approved_configs():
            absolute = (value for value in keys.get("core.hookspath", ()) if value and value.startswith(("/", "~")))
            places += (self.facts.named_path("/", value).removesuffix("/_") for value in absolute)
        has_worktrees = any(tree.root for tree in self.current.worktrees.values())
        return has_worktrees and any(is_within(path, place) for place in places)

    def _judge_config(self, change: FileChange, versioning: Versioning | None) -> Iterator[Finding]:
        if not change.is_between_files:
            yield change.finding(file_rules.risk_of(change))
            return
        old, new = config_of(change.old, self.facts), config_of(change.new, self.facts)
        if new is None:
            yield change.finding(file_rules.UNPARSEABLE)._replace(unsettled=True)
            return
        if change.old and change.new and change.old.mode != change.new.mode:
            only_mode = change._replace(new=change.old._replace(mode=change.new.mode))
            yield only_mode.finding(file_rules.risk_of(only_mode))
        findings = _unless_too_many(self._judge_keys(change, old or (), new))
        if findings is None:
            yield change.finding(file_rules.TOO_MANY_CHANGES)._replace(revertible=versioning != "committed")
        for finding in findings or ():
            if versioning != "committed":
                yield finding._replace(unsettled=finding.unsettled or not new or versioning == "modified")
            elif finding.new and (is_include(finding.key or "") or finding.key == "core.hookspath"):
                # Version control vouches for a committed file, but not for the places that it names.
                yield finding._replace(revertible=False)

    def _judge_keys(self, change: FileChange, old: Config, new: Config) -> Iterator[Finding]:
        old_keys, new_keys = self._keys(change.old), self._keys(change.new)
        file = self._config_file(change, old_keys, new_keys)
        changed = old_keys.keys_that_differ(new_keys)
        for key in changed if self.repo.is_user else config_routine.without_plain_upstreams(changed, file):
            before, after = file.old.get(key, ()), file.new.get(key, ())
            risk = self._risk_of_key(KeyChange(file, key, before, after))
            if risk and risk in NEWER_RULES and self.facts.predates_its_rule(key, ", ".join(filter(None, after))):
                risk = NEWER_RULES[risk]
            if risk is None:
                continue
            # `git submodule add` writes .gitmodules last, and `git sparse-checkout` moves core.bare last.
            is_a_step = key_shape(key) == "submodule.*.url" or file.in_new_git_dir or risk is BREAKS_WORKTREES
            is_a_step |= key == "credential.helper" and after[-1:] == ("",)  # Git Credential Manager adds itself next
            kind = change_between(before, after)
            yield risk.finding(change.path, key, kind, before or None, after or None)._replace(unsettled=is_a_step)
        for key in moved_includes(old, new):
            yield MOVED_INCLUDE.finding(change.path, key, "moved", file.old[key], file.new[key])

    def _risk_of_key(self, change: KeyChange) -> Risk | None:
        """Return the rule that grades a change, or None if it is routine."""
        return config_routine.global_risk(change) if self.repo.is_user else config_routine.risk_in_repository(change)

    def risk_of_global_key(self, key: str, old: Values, new: Values) -> Risk | None:
        """Judge what a key comes to over all of the user's files, as if they were one."""
        as_one = FileChange("", None, Entry("config", "file"), self.approved, self.facts)
        return self._risk_of_key(KeyChange(self._config_file(as_one, {key: old}, {key: new}), key, old, new))

    @cached_property
    def _hook_code(self) -> str:
        """The approved hooks, and the commands of those that config defines, in lower case."""
        own = (e for path, e in self.approved.entries.items() if e.role == "hook" and not path.endswith(".sample"))
        texts = []
        for entry in {*own, *self.facts.global_hooks()}:
            if entry.kind == "file" and entry.size <= SMALL_FILE_BYTES:
                with suppress(GuardError):  # a lost copy must not hide the findings, and `doctor` tells of it
                    texts.append(self.facts.content(entry))
        defined = (values for _, keys in self._approved_configs() for key, values in keys.items() if chooses_hooks(key))
        commands = [value or "" for values in defined for value in values]
        return "\n".join([b"\n".join(texts).decode(errors="replace"), *commands]).lower()

    def _config_file(self, change: FileChange, old: ValuesByKey, new: ValuesByKey) -> ConfigFile:
        approved = self._approved_for(self.current.git_dir_scope(change.entry.scope))
        approved = approved._replace(remotes=approved.remotes | self._remotes_let_in(change, new))
        return ConfigFile(change, old, new, approved, self.repo, self.current, self._keys)

    def _remotes_let_in(self, change: FileChange, new: ValuesByKey) -> frozenset[str]:
        """Remotes that branches may track although the baseline lacks them."""
        if not change.in_new_git_dir and not self.policy.allow:
            return frozenset()
        names = set()
        for key, values in new.items():
            if key_shape(key) == "remote.*.url":
                finding = risk_of(key, (), values).finding(change.path, key, "added", None, values)
                if change.in_new_git_dir or any(rule.allows(finding) for rule in self.policy.allow):
                    names.add(split_key(key)[1])
        return frozenset(names)

    def _keys(self, entry: Entry | None) -> KeyIndex:
        digest = entry.digest if entry else ""
        if digest not in self._keys_by_digest:
            self._keys_by_digest[digest] = index_of(config_of(entry, self.facts) or ())
        return self._keys_by_digest[digest]

    def _approved_configs(self, scope: str | None = None) -> list[tuple[Role, KeyIndex]]:
        """Return the approved config files of one git directory, or of all."""
        entries = (e for e in self.approved.entries.values() if e.role in CONFIG_ROLES and e.kind == "file")
        return [(e.role, self._keys(e)) for e in entries if scope in (None, self.approved.git_dir_scope(e.scope))]

    @cached_property
    def _all_approved_urls(self) -> frozenset[str]:
        return _urls(self._approved_configs())

    def _approved_for(self, scope: str) -> ApprovedConfig:
        if scope not in self._approved_by_scope:
            own = self._approved_configs(scope)
            self._approved_by_scope[scope] = ApprovedConfig(
                remotes=frozenset(split_key(k)[1] for _, keys in own for k in keys.url_keys if k.startswith("remote.")),
                # A new submodule has no config of its own to go by, so it goes by the whole repository's.
                urls=self._all_approved_urls if self._is_new_git_dir(scope) else _urls(own),
                shared=next((keys for role, keys in own if role == "config"), {}),
                worktree_configs=tuple(keys for role, keys in own if role == "worktree-config"),
                includes=tuple(keys for role, keys in own if role == "include"),
                hook_code=lambda: self._hook_code,
            )
        return self._approved_by_scope[scope]


def _urls(configs: list[tuple[Role, KeyIndex]]) -> frozenset[str]:
    return frozenset(url or "" for _, keys in configs for key in keys.url_keys for url in keys[key])


def _unless_too_many(findings: Iterator[Finding]) -> list[Finding] | None:
    """Return None past the limits: to judge, mask and journal each finding takes time, in which harm would stand."""
    taken, values, size = [], 0, 0
    for finding in findings:
        new = () if finding.new is None or isinstance(finding.new, Entry) else finding.new
        values += len(new) or 1
        size += len(finding.key or "") + sum(len(value or "") for value in new)
        if values > MAX_CHANGED_VALUES or size > MAX_CHANGED_BYTES:
            return None
        taken.append(finding)
    return taken
