import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from guard.cli.common import err, json_option, out, path_argument, path_suffix, print_json, show_table
from guard.cli.duration import seconds_in
from guard.cli.main import show_error
from guard.core.errors import GuardError, RefusedError, UsageError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.records.journal_text import count
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.approver import confirm
from guard.engine.gate_coverage import Checkout, why_gate_does_not_run
from guard.engine.inspection import require_store_in_sight
from guard.engine.project_checks import HookReader, explain
from guard.git.effective import hook_settings
from guard.git.locate import git_dir_named_by, is_git_dir
from guard.store.store import Store
from guard.store.workspace_records import Record, Records, WorkspaceKind
from guard.system.terminal import has_terminal
from guard.workspaces.collect import collect
from guard.workspaces.create import create
from guard.workspaces.inventory import named, place_of
from guard.workspaces.repair import repair
from guard.workspaces.survey import Survey, survey_all
from guard.workspaces.sweep import Disposal, remove_one, sweep
from guard.workspaces.trash import KEEP_DAYS, Trash

_MOST_NAMED = 8
_LONG_WORK_SECONDS = 0.5
_STATE_STYLES = {"merged": "green", "unchanged": "green", "dirty": "yellow", "unpushed": "yellow", "unknown": "red"}
_CLONE_TRADE_OFFS = {
    "reference": "This clone borrows the primary's objects: it survives gc there, but not a move or deletion.",
    "blobless": "This clone fetches old files on demand, so `log -p`, `blame` and older checkouts fail offline.",
    "full": "This clone has its own copy of every object, so it takes as much disk as the primary.",
}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

_all_option = click.option("--all", "everything", is_flag=True, help="Every repository that guard knows.")


@click.group("workspace", short_help="Create, list, collect and sweep agents' workspaces.")
def command() -> None:
    """Give each agent a worktree or a private clone, and clear them away when their work is merged.

    \b
    Examples:
      cd "$(guard workspace new fix-login)"
      guard workspace list
      guard workspace sweep --yes
    """


@command.command("new", short_help="Create a workspace on a new branch.")
@click.argument("name")
@click.option("--branch", default="", metavar="B", help="The new branch. Default: NAME.")
@click.option("--base", default="", metavar="REF", help="Where it starts. Default: the remote's default branch.")
@click.option(
    "--clone",
    type=click.Choice(list(_CLONE_TRADE_OFFS), case_sensitive=False),
    help="A private git directory, which `guard run` can confine.",
)
@click.option("--identity", default="", metavar="'NAME <ADDRESS>'", help="Who commits there, and only there.")
@click.option("--read-only", is_flag=True, help="For a reader: takes no turn, and `guard run` lets nothing write.")
@click.option("--prompt", is_flag=True, help="Print a preamble for the agent instead of the path.")
@json_option
def new(
    name: str,
    branch: str,
    base: str,
    clone: WorkspaceKind | None,
    identity: str,
    read_only: bool,
    prompt: bool,
    as_json: bool,
) -> None:
    """Create a worktree beside the primary checkout, on a new branch, and print its path.

    \b
    --clone gives a private git directory instead, with the approved hooks and identity:
      reference  borrows the primary's objects, so it needs the primary to stay
      blobless   fetches old files on demand, which fails offline
      full       copies every object, so it takes the most disk

    \b
    Examples:
      cd "$(guard workspace new fix-login)" && guard run --fence -- claude
      guard workspace new spike --clone reference --json
      claude "$(guard workspace new docs --prompt) Update the manual."
    """
    # As an exception, so that a half-made workspace is taken back.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    store = Store()
    repo, here = place_of(store, ".")
    record, trunk = create(
        store,
        repo,
        here,
        name.strip(),
        clone or "worktree",
        branch=branch.strip(),
        base=base.strip(),
        read_only=read_only,
        identity=identity,
    )
    if (baseline := store.baseline(repo.id)) is None:
        err.say(f"guard: Nothing guards the hooks and config that it shares. Run: guard protect {quote(repo.path)}")
    elif not clone:
        _warn_of_missing_checks(baseline, record.path)
    if clone:
        err.say(f"guard: {_CLONE_TRADE_OFFS[clone]}")
    elif prompt and not read_only and sys.platform == "linux":
        err.say(f"guard: Start the agent behind the fence: cd {quote(record.path)} && guard run --fence -- AGENT")
    if as_json:
        fields = {key: getattr(record, key) for key in ("name", "path", "branch", "kind", "base", "read_only")}
        print_json({"version": 1, **fields, **({"prompt": _preamble(record, trunk.remote)} if prompt else {})})
    else:
        out.say(_preamble(record, trunk.remote) if prompt else escape(record.path))


def _preamble(record: Record, remote: str) -> str:
    path, branch = quote(record.path), quote(record.branch)
    lines = [
        f"Your workspace is {path}. Before anything else, run `cd {path}`, and work only there.",
        f"Stay out of {quote(record.repo.path)}, the primary checkout: edit nothing and run no git command there.",
    ]
    if record.read_only:
        lines.append(f"You are here to read. Keep to the branch {branch}, and do not edit, commit or push.")
    else:
        push = f", and push early: `git push {quote(remote)} {branch}`" if remote else ""
        lines.append(f"Keep to the branch {branch}: do not switch branches or create others.")
        lines.append(f"Commit each working step{push}.")
    if record.kind == "worktree":
        lines.append("Git's config and hooks are shared with other agents: do not change them or install hooks.")
    if record.kind == "worktree" and not record.read_only and sys.platform == "linux":
        lines.append("Unless $GUARD_SESSION is set, run installers and tests as: guard run --fence -- COMMAND")
    return "\n".join(lines)


def _warn_of_missing_checks(baseline: Baseline, path: str) -> None:
    repo = baseline.repo
    checkout = Checkout(path, hook_settings(repo, path, git_dir_named_by(path)))
    primary, hooks = Checkout(repo.path, hook_settings(repo, repo.primary, repo.git_dir)), HookReader(repo)
    gaps = [explain(check, [checkout], hooks) for check in hooks.checks(checkout, primary) if check.fault]
    if baseline.policy.gate != "off" and (gap := why_gate_does_not_run(repo, checkout)):
        gaps.append(gap)
    for gap in gaps:
        err.say(f"guard: {gap.cause} {gap.fix}", "yellow")


def _repos(store: Store, path: str, everything: bool) -> list[Repo]:
    if not everything:
        return [place_of(store, path)[0]]
    if path != ".":
        raise UsageError("--all covers every repository, so it takes no PATH.", "Leave out one of the two.")
    require_store_in_sight(store)
    known = [record.repo for record in Records(store).all()] + [each.repo for each in store.sound_repo_baselines()]
    return sorted({repo.git_dir: repo for repo in known if is_git_dir(repo.git_dir)}.values())


@command.command("list", short_help="Show every worktree and clone.")
@path_argument
@_all_option
@json_option
def list_workspaces(path: str, everything: bool, as_json: bool) -> None:
    """Show every linked worktree and clone: its branch, state, age and size, and who is in it.

    \b
    Examples:
      guard workspace list
      guard workspace list --all --json
    """
    store = Store()
    with _progress_bar("Looking") as show:
        surveys = [found for repo in _repos(store, path, everything) for found in survey_all(store, repo, show)]
    if as_json:
        print_json({"version": 1, "workspaces": [found.to_json() for found in surveys]})
    elif surveys:
        _show_surveys(surveys)
    else:
        out.say("There are no workspaces. Make one with: guard workspace new NAME")


def _age_in_words(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "s")
    return f"{int(seconds // _UNITS[unit])}{unit}"


def _row(found: Survey) -> dict[str, str | tuple[str, str]]:
    from rich.filesize import decimal

    record, occupants = found.workspace.record, "".join(found.occupants[:1])
    if len(found.occupants) > 1:
        occupants += f" +{len(found.occupants) - 1}"
    path = min(record.path, os.path.relpath(record.path), key=len) if sys.stdout.isatty() else record.path
    return {
        "Name": escape(record.name),
        "Kind": escape(f"{record.kind}, read-only" if record.read_only else record.kind),
        "Branch": escape(found.branch or "(detached)"),
        "State": (f"{found.state}, locked" if found.is_locked else found.state, _STATE_STYLES.get(found.state, "")),
        "Age": _age_in_words(found.age),
        "Size": decimal(found.tree.size) if found.tree else "",
        "In it": escape(occupants),
        "Path": escape(path),
    }


def _show_surveys(surveys: list[Survey]) -> None:
    show_table([_row(found) for found in surveys])
    for found in surveys:
        if found.state == "unknown":
            err.say(f"guard: {escape(found.workspace.record.name)} cannot be checked: {found.detail}.")


@command.command("collect", short_help="Fetch a clone's branch into the primary.")
@click.argument("name")
@click.option("--branch", default="", metavar="B", help="Another of the clone's branches.")
@click.option("--force", is_flag=True, help="Replace the primary's branch, as after a rebase in the clone.")
@json_option
def collect_branch(name: str, branch: str, force: bool, as_json: bool) -> None:
    """Fetch the branch of the clone NAME into the primary, running nothing that the clone configures.

    \b
    Examples:
      guard workspace collect spike && git diff main...spike
      guard workspace collect spike --branch second-try
    """
    store = Store()
    workspace = named(store, place_of(store, ".")[0], name.strip())
    collected = collect(store, workspace, branch.strip(), force=force)
    if as_json:
        print_json({"version": 1, **collected._asdict()})
    elif collected.behind:
        ahead = count(collected.behind, "commit")
        out.say(f"Nothing new: the primary's {escape(collected.branch)} has all of the clone's, and {ahead} more.")
    elif workspace.is_clone:
        large = f" and {count(collected.large_files, 'large file')}" if collected.large_files else ""
        new_commits = count(collected.new_commits, "new commit")
        out.say(f"Collected {escape(collected.branch)} at {collected.commit[:10]}: {new_commits}{large}.")
    else:
        out.say(f"{escape(workspace.record.name)} is a worktree, so its commits are in the repository already.")
    if collected.left:
        err.say(f"guard: Still only in the clone: {escape('; '.join(collected.left[:5]))}.", "yellow")


@command.command("remove", short_help="Move one workspace to the trash.")
@click.argument("name")
@click.option("--yes", "-y", is_flag=True, help="Do not ask about work that is in no commit.")
@json_option
def remove_workspace(name: str, yes: bool, as_json: bool) -> int:
    """Remove the workspace NAME, or the one at that path, whether or not its work is merged.

    A worktree's branch stays. Its files and commits wait in a trash folder for 14 days. Ignored
    node_modules, virtualenvs and tagged caches are deleted at once, and named.

    \b
    Example:
      guard workspace remove fix-login
    """

    def ask_about_work(disposal: Disposal) -> None:
        found = disposal.survey
        is_only_copy = found.state == "dirty" or (found.state == "unpushed" and found.workspace.is_clone)
        if not is_only_copy:
            return
        err.say(f"guard: Only the trash will have this: {found.detail}.", "yellow")
        if disposal.deleted and not yes:
            err.say(f"guard: Not even the trash will have: {', '.join(map(escape, disposal.deleted))}", "yellow")
        if yes:
            return
        if not has_terminal():
            raise RefusedError(
                f"{escape(found.workspace.path)} stays: there is no terminal to ask at.",
                "If that work may go, add --yes.",
            )
        confirm("Remove it?")

    store = Store()
    repo = place_of(store, name if os.path.isdir(name) and "/" in name else ".")[0]
    disposal = remove_one(store, named(store, repo, name.strip()), ask_about_work)
    if as_json:
        print_json({"version": 1, **disposal.to_json()})
    elif disposal.removed:
        _show_disposal(disposal)
    if disposal.kept_because:
        kind = GuardError if disposal.failed else RefusedError
        raise kind(
            f"{escape(disposal.survey.workspace.path)} stays: {disposal.kept_because}.", "See: guard workspace list"
        )
    return GuardError.status if disposal.failed else 0


@command.command("repair", short_help="Rebuild a worktree whose git directory was pruned.")
@path_argument
@click.option("--branch", default="", metavar="B", help="The branch or commit that it was on, if guard cannot tell.")
def repair_worktree(path: str, branch: str) -> None:
    """Give the worktree at PATH a new git directory, on its branch. Its files are not touched.

    `git worktree prune` does that harm where it cannot see the folder, as in a container. What was
    staged shows as not staged afterwards.

    \b
    Example:
      guard workspace repair ../app-task
    """
    checkout, head = repair(Store(), path, branch.strip())
    out.say(f"Repaired {escape(checkout)}, on {escape(head)}." if head else f"{escape(checkout)} is not broken.")


@command.command("sweep", short_help="Remove the workspaces whose work is merged.")
@path_argument
@_all_option
@click.option(
    "--min-age", default="1d", metavar="AGE", help="Time since the last change, such as 12h or 0. Default: 1d."
)
@click.option("--pushed", is_flag=True, help="Also those whose commits are pushed but not merged.")
@click.option("--yes", "-y", is_flag=True, help="Remove them, instead of only showing them.")
@json_option
def sweep_workspaces(path: str, everything: bool, min_age: str, pushed: bool, yes: bool, as_json: bool) -> int:
    """Show the workspaces that are clean, merged, unlocked, idle and old enough. With --yes, remove them.

    Branches stay, and each workspace goes to a trash folder for 14 days. Only files that the default
    branch has, node_modules, virtualenvs and tagged caches are deleted at once.

    \b
    Examples:
      guard workspace sweep
      guard workspace sweep --min-age 2h --pushed --yes
    """
    store, seconds, status = Store(), seconds_in(min_age), 0
    disposals: list[Disposal] = []
    for repo in _repos(store, path, everything):
        try:
            disposals += sweep(store, repo, min_age=seconds, pushed=pushed, remove=yes)
        except GuardError as error:
            show_error(GuardError(f"{escape(repo.path)} was not swept. {error.cause}", error.fix))
            status = error.status
    if yes:
        Trash(store).empty_expired()
    if as_json:
        print_json({"version": 1, "workspaces": [disposal.to_json() for disposal in disposals]})
    elif disposals or not status:
        options = " --all" if everything else ""
        if min_age != "1d":
            options += f" --min-age {quote(min_age)}"
        if pushed:
            options += " --pushed"
        _show_disposals(disposals, f"guard workspace sweep{path_suffix(path)}{options} --yes")
    return GuardError.status if any(disposal.failed for disposal in disposals) else status


def _name_the_deleted(disposal: Disposal) -> str:
    """Return the line on folders that skip the trash. Once they are gone, it names every one."""
    names = [escape(path) for path in disposal.deleted]
    if disposal.removed:
        return f"Deleted for good: {', '.join(names)}"
    more = f" and {len(names) - _MOST_NAMED} more, which --json lists" if len(names) > _MOST_NAMED else ""
    return f"Would delete for good: {', '.join(names[:_MOST_NAMED])}{more}"


def _show_disposals(disposals: list[Disposal], again: str) -> None:
    for disposal in disposals:
        _show_disposal(disposal)
    if any(disposal.action == "would-remove" for disposal in disposals):
        out.say(f"To go ahead, run: {again}")
    elif not any(disposal.removed for disposal in disposals):
        out.say("There is nothing to sweep.")


def _show_disposal(disposal: Disposal) -> None:
    found, where = disposal.survey, escape(disposal.survey.workspace.path)
    if disposal.kept_because:
        out.say(f"Keeping {where}: {disposal.kept_because}.", "red" if disposal.failed else "dim")
        return
    if found.state == "missing":
        verb = "Pruned" if disposal.removed else "Would prune"
        out.say(f"{verb} {where}: {found.detail}.")
        if borrowed := found.workspace.record.borrowed:
            out.say(f"  In case it was only moved, its objects stay. If it is gone for good: rm -rf {quote(borrowed)}")
    else:
        verb = "Removed" if disposal.removed else "Would remove"
        out.say(f"{verb} {where}: {found.state}, last changed {_age_in_words(found.age)} ago.")
    if disposal.deleted:
        out.say(f"  {_name_the_deleted(disposal)}")
    if disposal.trash:
        out.say(f"  Kept for {KEEP_DAYS} days: {escape(disposal.trash)}")
        if found.commits and (own := found.commits.worktrees_own()):
            out.say(f"  Its own refs are in commits.git there, under refs/own/: {', '.join(map(escape, own))}")
    if disposal.unfinished:
        out.say(f"  It has left its place, but a later step failed: {disposal.unfinished}.", "red")


@contextmanager
def _progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the steps done and their total. It shows only on a terminal, and on long work."""
    from rich.console import Console
    from rich.progress import Progress

    bar, started = Progress(console=Console(stderr=True), transient=True), time.monotonic()
    task = bar.add_task(label)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if sys.stderr.isatty() and time.monotonic() - started > _LONG_WORK_SECONDS:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
