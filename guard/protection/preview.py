"""Judges a write before it lands, by the same rules as one that has. Agents' hooks and the fence ask this."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from guard.core.baseline import Baseline
from guard.core.decision import Asker, Case, decide
from guard.core.snapshot import Entry, Plan, Repo
from guard.core.writer import Writer
from guard.git.facts import RepoFacts
from guard.git.locate import real_path
from guard.protection.inspection import Inspection, inspect
from guard.protection.revert import carry_out
from guard.store.incidents import Verdict, record
from guard.store.journal import JournalEntry
from guard.store.store import Store


class Write(NamedTuple):
    """What would stand at a path: a file, a link if `link` is given, or a folder if `content` is None."""

    content: bytes | None = b""
    mode: int = 0o644
    link: str = ""


def preview(store: Store, baseline: Baseline, writes: Mapping[str, Write | None]) -> Inspection:
    """The state after these writes, with only the findings that they must not bring about.

    `writes` is by real, absolute path, and None removes. A path outside the surface has no effect.
    """
    after = inspect(store, baseline, overlay=lambda facts: _overlay(baseline.repo, writes, facts))
    standing = {finding.fingerprint for finding in inspect(store, baseline).findings} if after.findings else set()
    cases = (Case(finding) for finding in after.findings if finding.fingerprint not in standing)
    decisions = decide(cases, baseline.policy, None, Asker("preview"))
    return after._replace(findings=[each.finding for each in decisions if each.action == "prevented"])


def record_prevented(store: Store, previewed: Inspection, writer: Writer, by: str) -> JournalEntry:
    """Keeps what was turned away as an incident, which `guard diff` shows and `guard accept` applies."""
    verdict = Verdict(previewed.findings, writer, "prevented")
    return record(store, carry_out(store, previewed, [verdict], previewed.baseline.snapshot, by=by).drafts)[0]


def _overlay(repo: Repo, writes: Mapping[str, Write | None], facts: RepoFacts) -> Plan:
    """The scan gives each entry the role and the scope of its place."""
    plan: Plan = {}
    for path, write in writes.items():
        if write is None:
            entry = None
        elif write.link:
            target = real_path(os.path.join(os.path.dirname(path), write.link))
            entry = Entry("hook", "link", link=write.link, target=target)
        elif write.content is None:
            entry = Entry("hook", "folder", write.mode)
        else:
            entry = facts.remember(Entry("hook", "file", write.mode), write.content)
        plan[repo.relative(path)] = entry
        while entry and not os.path.lexists(path := os.path.dirname(path)):
            plan.setdefault(repo.relative(path), Entry("hook", "folder", 0o755))
    return plan
