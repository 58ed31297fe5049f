import click

from guard.cli.common import (
    json_option,
    mention_unapproved_settings,
    name_of,
    out,
    path_argument,
    path_suffix,
    print_json,
    report_errors,
)
from guard.core.errors import GuardError
from guard.core.model.finding import SEVERITIES, Severity, worst
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.engine.check import ONLOOKER, Report
from guard.engine.inspection import Inspection
from guard.engine.selection import select
from guard.engine.verify import pruned_worktree_at, verify
from guard.store.store import Store

_MOST_SHOWN = 20


@click.command("verify", short_help="Check that nothing has changed since you approved it.")
@path_argument
@click.option("--all", "everything", is_flag=True, help="Check every protected repository.")
@click.option(
    "--min-severity",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    default="low",
    help="Leave out what is less severe, also from the exit status.",
)
@json_option
def command(path: str, everything: bool, as_json: bool, min_severity: Severity) -> int:
    """Compare the hooks and config of the repository at PATH with what was approved. This needs no watcher.

    \b
    Examples:
      guard verify --min-severity high && git push
      guard verify --all --json
    """
    store = Store()
    try:
        selection = select(store, path, everything=everything)
    except GuardError as error:  # with --json, even a repository that is not protected gets a report
        report = Report(store, ONLOOKER, [], [error])
    else:
        report = verify(store, selection)
    inspections, errors = report.inspections, list(report.damage)
    wanted = SEVERITIES[: SEVERITIES.index(min_severity) + 1]
    left_out = {i.baseline.repo.id for i in inspections if any(f.severity not in wanted for f in i.findings)}
    inspections = [i._replace(findings=[f for f in i.findings if f.severity in wanted]) for i in inspections]
    if not everything and (broken := pruned_worktree_at(path)):
        errors.append(broken)
    if as_json:
        print_json(report_as_json(inspections, errors))
    else:
        for inspection in inspections:
            repo = inspection.baseline.repo
            if repo.id in left_out and not inspection.findings:
                worse = "" if min_severity == "critical" else " or worse"
                out.say(f"{name_of(repo)} has nothing {min_severity}{worse}.")
            else:
                _show(report, inspection, repo.path if everything else path)
    status = report_errors(errors)
    if not errors:
        mention_unapproved_settings(store)
    return status or int(any(inspection.findings for inspection in inspections))


def report_as_json(inspections: list[Inspection], errors: list[GuardError]) -> dict[str, object]:
    repos = [i for i in inspections if not i.baseline.repo.is_user]
    # The global config acts on every repository, so its findings are each one's findings.
    shared = [f for i in inspections if repos and i.baseline.repo.is_user for f in i.findings]
    return {
        "version": 1,
        "ok": not errors and not any(inspection.findings for inspection in inspections),
        "repos": [
            {
                "path": escape(i.baseline.repo.path),
                "findings": [finding.to_json(with_removed_values=True) for finding in (*i.findings, *shared)],
            }
            for i in repos or [i for i in inspections if i.findings or not errors]
        ],
        "errors": [{"cause": error.cause, "fix": error.fix} for error in errors],
    }


def _show(report: Report, inspection: Inspection, path: str) -> None:
    repo, findings = inspection.baseline.repo, inspection.findings
    if not findings:
        if not repo.is_user or inspection.baseline.policy.all_keys:
            out.say(f"{name_of(repo)} is {out.paint('clean', 'green')}.")
        return

    from guard.engine.showing import show_findings  # a clean check stays light

    if worst(finding.severity for finding in findings) == "low":
        out.say(f"{name_of(repo)} has {count(len(findings), 'harmless change')} that nobody has approved.")
    else:
        out.say(f"{name_of(repo)} is {out.paint('tampered', 'red')}: {count(len(findings), 'finding')}.")
    show_findings(out, findings, report.writers_in(inspection), most=_MOST_SHOWN)
    where = "" if repo.is_user and path == repo.path else path_suffix(path)
    undo = f"   Undo it: guard restore{where}" if any(finding.revertible for finding in findings) else ""
    out.say(f"See it: guard diff{where}{undo}   Keep it: guard accept{where}")
    if any(finding.was_approved_before for finding in findings):
        out.say(f"Keep both states from now on: guard accept --both{where}")
