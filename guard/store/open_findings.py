"""What guard remembers of a repository between looks. None of it can make a tampered one clean."""

from collections.abc import Mapping
from typing import NamedTuple

from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo, Snapshot
from guard.core.model.writer import Action, Writer
from guard.store.store import Store


class OpenFinding(NamedTuple):
    """A finding that is in the journal and still on disk."""

    incident: str
    action: Action
    writer: Writer


OpenFindings = dict[str, OpenFinding]  # by fingerprint


def load_open_findings(store: Store, repo: Repo) -> OpenFindings:
    body = store.open_findings.load_if_sound(repo.id)
    findings = body["findings"] if body else {}
    return {
        fingerprint: OpenFinding(incident, action, Writer.from_json(writer))
        for fingerprint, (incident, action, writer) in findings.items()
    }


def save_open_findings(store: Store, repo: Repo, findings: Mapping[str, OpenFinding]) -> None:
    if findings:
        rows = {fingerprint: (f.incident, f.action, f.writer._asdict()) for fingerprint, f in findings.items()}
        store.open_findings.save(repo.id, {"findings": rows})
    else:
        store.open_findings.remove(repo.id)


def held_among(findings: Mapping[str, OpenFinding]) -> set[str]:
    return {fingerprint for fingerprint, finding in findings.items() if finding.action == "held"}


def tolerated_among(findings: Mapping[str, OpenFinding]) -> set[str]:
    """Return the findings that were left on purpose, and that the revert of something else must not take along."""
    return {fingerprint for fingerprint, finding in findings.items() if finding.action in ("held", "logged")}


def load_seen(store: Store, baseline: Baseline) -> Snapshot | None:
    """The last state that the watcher saw under this baseline, without its findings."""
    body = store.seen.load_if_sound(baseline.repo.id)
    if body is None or body["baseline"] != baseline.digest:
        return None
    seen = Snapshot.from_json(body["snapshot"])
    changed = (e for path, e in seen.entries.items() if e.kind == "file" and e != baseline.snapshot.entries.get(path))
    return seen if all(store.contents.is_sound(entry.digest) for entry in changed) else None


def save_seen(store: Store, baseline: Baseline, seen: Snapshot) -> None:
    for path, entry in seen.entries.items():
        if entry.kind == "file" and entry != baseline.snapshot.entries.get(path):
            store.contents.keep(entry, baseline.repo.absolute(path), {})
    store.seen.save(baseline.repo.id, {"baseline": baseline.digest, "snapshot": seen.to_json()})
