import os
from contextlib import suppress

import click

from guard.cli.common import json_option, name_of, out, print_json, report_errors, require_git_dir
from guard.cli.verify import report_as_json
from guard.core.errors import GuardError, NotProtectedError, UsageError
from guard.core.model.snapshot import Repo, digest_of
from guard.core.records.journal_text import count
from guard.core.rules.gate import GATE_SCRIPT
from guard.core.text.redact import escape
from guard.engine.audit import audit
from guard.engine.inspection import Inspection
from guard.engine.proposal import no_edit
from guard.engine.selection import error_in
from guard.engine.showing import show_audit
from guard.gate.install import script_on_disk
from guard.gate.placement import without_gate
from guard.git import locate
from guard.store.store import Store


@click.command("audit", short_help="Compare any repository with a fresh clone of itself.")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path())
@json_option
def command(paths: tuple[str, ...], as_json: bool) -> int:
    """List what runs code, changes identity or redirects in the repositories at and below each PATH, beyond what
    a fresh clone holds.

    It needs no set-up, signs nothing and runs nothing, so it is safe on a folder that somebody sent you.
    The exit status is 1 if anything is high or critical.

    \b
    Examples:
      guard audit
      guard audit ~/Downloads/project --json
    """
    store = Store()
    store.conceal_destinations()
    repos: list[Repo] = []
    errors: list[GuardError] = []
    for path in paths or (".",):
        try:
            repos += _repositories_at(path, errors)
        except GuardError as error:
            errors.append(error)
    inspections = []
    for repo in dict.fromkeys(repos):
        try:
            inspections.append(audit(store, repo, without_gate if _has_approved_gate(store, repo) else no_edit))
        except (GuardError, OSError) as error:
            errors.append(error_in(repo, error))
    is_harmless = all(finding.severity == "low" for each in inspections for finding in each.findings)
    if as_json:
        print_json(report_as_json(inspections, errors) | {"ok": is_harmless and not errors})
    else:
        for inspection in inspections:
            _show(inspection)
    return report_errors(errors) or int(not is_harmless)


def _repositories_at(path: str, errors: list[GuardError]) -> list[Repo]:
    """Those inside count too: `git status` works in a repository that is nested in a checkout."""
    if not os.path.exists(path):
        raise UsageError(f"There is no {escape(path)}.", "Give a git repository, or a folder that holds some.")

    def note_unlisted(error: OSError) -> None:
        if os.path.isdir(error.filename) and os.access(error.filename, os.X_OK):
            cause = f"Cannot list {escape(error.filename)}, where git could still find a submodule."
            errors.append(GuardError(cause, "Make it readable, then run the command again."))

    repos = list(locate.all_repositories_below(os.path.realpath(path), note_unlisted))
    if here := locate.locate(path):
        require_git_dir(here.repo, here.checkout)
        repos.insert(0, here.repo)
    if not repos:
        cause = f"There is no git repository at or below {escape(os.path.abspath(path))}."
        raise NotProtectedError(cause, "Change into one, or give its path.")
    return repos


def _has_approved_gate(store: Store, repo: Repo) -> bool:
    """Anybody can write a file that looks like the gate."""
    with suppress(GuardError):  # with a damaged store, the gate is listed
        baseline = store.baseline(repo.id)
        gate = baseline.snapshot.entries.get(GATE_SCRIPT) if baseline else None
        return gate is not None and gate.digest == digest_of(script_on_disk(repo))
    return False


def _show(inspection: Inspection) -> None:
    name = name_of(inspection.baseline.repo)
    if not inspection.findings:
        out.say(f"{name} is {out.paint('clean', 'green')}: it holds only what a fresh clone does.")
        return
    out.say(f"{name} has {count(len(inspection.findings), 'finding')} that a fresh clone would not have:")
    show_audit(out, inspection.findings, inspection.facts, is_brief=False)
