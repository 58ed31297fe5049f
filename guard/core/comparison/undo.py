"""Works out the files that undo some findings, or bring them back, and leave all else alone."""

import posixpath
from collections.abc import Collection, Sequence

from guard.core.comparison.compare import compare
from guard.core.comparison.global_config import files_brought_in
from guard.core.config import editing as config_text
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Facts, config_of
from guard.core.model.finding import Finding
from guard.core.model.snapshot import CONFIG_ROLES, PATTERN_ROLES, Entry, Plan, Snapshot
from guard.core.rules import agent_settings, patterns
from guard.core.rules.file_rules import TOO_MANY_CHANGES
from guard.core.syntax.keys import index_of, key_shape, split_key


def reference_for(baseline: Baseline, seen: Snapshot | None, held: Collection[str], facts: Facts) -> Snapshot:
    """What a revert goes back to: the baseline, with the routine and held changes last seen."""
    if seen is None:
        return baseline.snapshot
    # Judged again, so that nothing but the signed baseline has to be trusted.
    unwanted = [f for f in compare(baseline, seen, facts) if f.fingerprint not in held]
    # A submodule that was gone when last seen may be back, and is then held against the baseline again.
    gone = set(baseline.snapshot.submodules) - set(seen.submodules)
    approved: Plan = {path: entry for path, entry in baseline.snapshot.entries.items() if entry.scope in gone}
    return seen.with_plan(approved | transplant(unwanted, baseline.snapshot, seen, facts))


def transplant(findings: Sequence[Finding], source: Snapshot, onto: Snapshot, facts: Facts) -> Plan:
    """The plan that makes `onto` agree with `source` on the files and keys of these findings."""
    by_path: dict[str, list[Finding]] = {}
    for finding in findings:
        by_path.setdefault(finding.path, []).append(finding)
    for path in _only_brought_into_view(findings, source, onto, facts):
        by_path.pop(path, None)
    plan = {
        path: _transplant_file(found, source.entries.get(path), onto.entries.get(path), facts)
        for path, found in by_path.items()
    }
    _settle_folders(plan, source, onto)
    return plan


def _only_brought_into_view(findings: Sequence[Finding], source: Snapshot, onto: Snapshot, facts: Facts) -> set[str]:
    """Return the files that only one side sees, because of an include or a link that is among these findings."""
    paths = set()
    for finding in findings:
        for side, other in ((source, onto), (onto, source)):
            paths |= (files_brought_in(finding, side, facts) & side.entries.keys()) - other.entries.keys()
    # The link to an ignore or attributes file may be another writer's, and so no part of this plan.
    linked_to = {entry.target for entry in onto.entries.values() if entry.role in PATTERN_ROLES}
    known = {*source.entries, *(root.path for root in source.roots)}
    return paths | {f.path for f in findings if f.new and f.path in linked_to and f.path not in known}


def _transplant_file(findings: list[Finding], source: Entry | None, onto: Entry | None, facts: Facts) -> Entry | None:
    if onto and onto.mend is not None:
        right_text = onto.mend.encode(errors="surrogateescape")
        return facts.remember(Entry("pointer", "file", 0o644), right_text) if right_text else None
    entry = onto or source
    if entry is None or any(side and side.kind != "file" for side in (source, onto)):
        return source
    if entry.role == "agent-settings":
        return agent_settings.transplanted(findings[0], source, onto, facts)
    if entry.role in CONFIG_ROLES:
        return _transplant_config(findings, source, onto, facts)
    if entry.role == "exclude" and onto:
        source_text, onto_text = facts.content(source) if source else b"", facts.content(onto)
        harmless = set() if onto.scope else patterns.changes_that_hide_no_work(source_text, onto_text, facts)
        for old in (f.old for f in findings if isinstance(f.old, Entry) and f.old.kind == "file" and f.new == source):
            # A removal is brought back, so the line that is there now is no harmless addition.
            harmless -= set(map(patterns.meaning, patterns.lines_of(facts.content(old))))
        text = patterns.transplant_excludes(source_text, onto_text, harmless)
        return facts.remember(source or onto, text) if source or text.strip() else None
    return source


def _transplant_config(findings: list[Finding], source: Entry | None, onto: Entry | None, facts: Facts) -> Entry | None:
    if any(finding.rule == TOO_MANY_CHANGES.rule for finding in findings):
        return source
    source_config, onto_config = config_of(source, facts), config_of(onto, facts)
    if source_config is None:
        return source
    source_text, onto_text = (facts.content(side) if side else b"" for side in (source, onto))
    source_keys = index_of(source_config)
    keys = {finding.key for finding in findings if finding.key is not None}
    if onto_config is None:
        onto_text = config_text.salvage(onto_text, facts.parse)
    onto_keys = index_of(facts.parse(onto_text) or ())

    lost = source_keys.keys() - onto_keys.keys()
    was_deleted = onto is None and all(finding.change == "removed" for finding in findings)
    if was_deleted or onto_config is None or "core.repositoryformatversion" in lost:
        keys |= lost  # the whole file went, so its missing upstreams are no routine removal
    # `git remote remove` takes the upstreams of the remote's branches with it.
    remotes = {split_key(key)[1] for key in keys & lost if key_shape(key) == "remote.*.url"}
    for key in lost:
        if key_shape(key) == "branch.*.remote" and remotes.intersection(source_keys[key]):
            keys.add(key)
    # An upstream is a pair. Half of it would leave the branch tracking what nobody chose.
    keys |= {key.removesuffix("remote") + "merge" for key in keys if key_shape(key) == "branch.*.remote"}

    text = config_text.transplant_keys(keys, source_text, onto_text, facts.parse)
    whole_file = any(finding.key is None for finding in findings)
    like = (source or onto) if whole_file else (onto or source)
    return facts.remember(like, text) if like and (source or text.strip()) else None


def _settle_folders(plan: Plan, source: Snapshot, onto: Snapshot) -> None:
    """Adds the folders that restored files need, and drops those that only removed files needed."""
    for path, entry in list(plan.items()):
        there = onto.entries.get(path)
        if entry and entry.kind == "folder" and there and there.kind not in ("folder", "unreadable"):
            plan |= {p: e for p, e in source.entries.items() if p.startswith(path + "/")}
    for path in [path for path, entry in plan.items() if entry]:
        while (path := posixpath.dirname(path)) in source.entries and path not in onto.entries:
            plan.setdefault(path, source.entries[path])

    emptied = {posixpath.dirname(path) for path, entry in plan.items() if entry is None}
    if not emptied:
        return
    children: dict[str, list[str]] = {}
    for path in onto.entries.keys() | plan.keys():
        children.setdefault(posixpath.dirname(path), []).append(path)
    for folder in sorted(children, reverse=True):
        is_added = folder in onto.entries and onto.entries[folder].kind == "folder" and folder not in source.entries
        if is_added and folder in emptied and all(plan.get(child, True) is None for child in children[folder]):
            plan[folder] = None
            emptied.add(posixpath.dirname(folder))
