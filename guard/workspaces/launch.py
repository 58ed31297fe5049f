"""`guard run`: tags a command, gives it its turn, and puts the wall around it where one can hold."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from guard.core.errors import DamagedStoreError, GuardError, NotProtectedError, RefusedError
from guard.core.model.snapshot import Repo, is_within
from guard.core.syntax.keys import key_shape
from guard.core.text.redact import escape, safe_argv, safe_text
from guard.core.text.shell import quote
from guard.engine.inspection import HIDDEN_STORE_VARIABLE
from guard.fence.calls import is_inside_a_fence
from guard.fence.kernel import why_no_fence
from guard.git.trusted import own_environment
from guard.git.view import global_config_files, read_config
from guard.store.store import Store
from guard.system.files import make_private_folder
from guard.system.interpreter import PACKAGE_FOLDER
from guard.system.stand_in import become
from guard.workspaces.inventory import Workspace, place_of
from guard.workspaces.turns import Run, Runs, take_turn, this_run
from guard.workspaces.wall import access
from guard.workspaces.wall.confine import Wall, find_bubblewrap, run_confined

Say = Callable[[str], None]


class Request(NamedTuple):
    """The command and the options of one `guard run`."""

    command: list[str]
    read_only: bool = False
    wait: bool = False
    unconfined: bool = False
    allow_write: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    fence: bool | None = None  # None leaves it to the setting

    @property
    def agent(self) -> str:
        return os.path.basename(self.command[0].rstrip("/")) or "agent"


def launch(store: Store, request: Request, say: Say) -> int:
    wants_fence = store.settings().fence if request.fence is None else request.fence
    try:
        repo, workspace = place_of(store, ".")
    except NotProtectedError:  # this is no repository, and the command may yet go into one
        if request.read_only or not wants_fence:
            raise
        return _start_fenced(store, request, say) if _can_fence(request, say) else _start_plainly(request)
    is_reader = request.read_only or bool(workspace and workspace.record.read_only)
    if workspace is None and not is_reader and not wants_fence:
        raise RefusedError(
            f"This is the primary checkout of {escape(repo.path)}, not a workspace.",
            "Make one with `guard workspace new NAME` and change into it. "
            "To work here behind the fence, add --fence. To only read here, add --read-only.",
        )
    needs_wall = is_reader or bool(workspace and workspace.is_clone)
    bubblewrap, wall = "", None
    if needs_wall and not request.unconfined:
        bubblewrap = find_bubblewrap()
        wall = _wall_for(store, repo, None if is_reader else workspace, request, bubblewrap, say)
    elif needs_wall and not store.keys.exist():
        raise NotProtectedError("--unconfined is journalled, and there is no journal yet.", "Run: guard protect")
    # The wall already keeps out all that a fence would.
    is_fenced = wants_fence and not wall and _can_fence(request, say)

    name, path = (workspace.record.name, workspace.path) if workspace else ("the primary", repo.path)
    run = this_run("reader" if is_reader else "writer", request.agent, name, path)
    if is_fenced:
        _mention_if_unprotected(store, repo, say)
        _take_turn_for_fence(store, repo, workspace, run, request, say)
    else:
        take_turn(store, repo, workspace, run, wait=request.wait, say=say)
    if wall:
        run_confined(bubblewrap, wall, request.command, _environment_behind_wall(store, request))
    if needs_wall:
        shown = " ".join(map(quote, safe_argv(request.command[:8])))[:200]
        store.journal.append("unconfined", repo=repo, detail=f"ran without the wall in {escape(path)}: {shown}")
        say("Not confined, as asked. This is counted in `guard status`.")
    elif not wants_fence:
        say("Not confined: a worktree shares its git directory. To keep harmful writes out of it, add --fence.")
    if is_fenced:
        return _start_fenced(store, request, say, repo.path, path if workspace else "")
    return _start_plainly(request)


def launch_by_name(store: Store, request: Request, say: Say) -> int:
    """Start an agent for its launcher: behind a fence wherever one is needed and can stand."""
    if HIDDEN_STORE_VARIABLE in os.environ or (sys.platform == "linux" and is_inside_a_fence()):
        return become(request.command, dict(os.environ))
    if reason := why_no_fence():
        say(f"{request.agent} is not fenced: {reason}.")
        return _start_plainly(request)
    repository = worktree = ""
    with suppress(GuardError, OSError):  # the fence covers every protected repository, wherever it begins
        repo, workspace = place_of(store, ".")
        repository, worktree = repo.path, workspace.path if workspace else ""
        _mention_if_unprotected(store, repo, say)
    return _start_fenced(store, request, say, repository, worktree)


def _take_turn_for_fence(
    store: Store, repo: Repo, workspace: Workspace | None, run: Run, request: Request, say: Say
) -> None:
    """Take the turn unless an outer run has it. The fence goes up even if the store cannot note that."""
    try:
        if not _is_part_of_a_run(store, repo, run.path):
            take_turn(store, repo, workspace, run, wait=request.wait, say=say)
    except (OSError, DamagedStoreError) as error:
        say(f"Fenced, but guard's store could not note this run: {safe_text(str(error))}. Run: guard doctor")


def _environment_behind_wall(store: Store, request: Request) -> dict[str, str]:
    hidden = access.hidden_variables(store.settings())
    environment = {name: value for name, value in _environment_of(request).items() if name not in hidden}
    environment |= {name: "/tmp" for name in ("TMP", "TEMP") if name in environment}
    return environment | {"TMPDIR": "/tmp", HIDDEN_STORE_VARIABLE: store.folders.data}


def _environment_of(request: Request) -> dict[str, str]:
    return own_environment() | {"GUARD_AGENT": request.agent, "GUARD_SESSION": os.urandom(8).hex()}


def _start_plainly(request: Request) -> int:
    return become(request.command, _environment_of(request))


def _start_fenced(store: Store, request: Request, say: Say, repository: str = "", worktree: str = "") -> int:
    """Start the command behind a fence. Inside another fence, that one judges it too."""
    if not is_inside_a_fence():
        from guard.fence.judge import Terms
        from guard.fence.start import run_fenced  # Linux only

        terms = Terms(store.folders, request.agent, repository, worktree)
        run_fenced(terms, request.command, _environment_of(request), say)
    return _start_plainly(request)


def _mention_if_unprotected(store: Store, repo: Repo, say: Say) -> None:
    with suppress(DamagedStoreError):  # the fence refuses what it cannot judge
        if store.baseline(repo.id) is None:
            say(f"{escape(repo.path)} is not protected, so the fence lets it be changed. Run: guard protect")


def _is_part_of_a_run(store: Store, repo: Repo, path: str) -> bool:
    """Whether a writer in this workspace started us. That one has the turn already."""
    writers = {run.pid for run in Runs(store, repo).alive() if run.role == "writer" and run.path == path}
    return bool(writers) and any(parent.pid in writers for parent in psutil.Process().parents())


def _can_fence(request: Request, say: Say) -> bool:
    if reason := why_no_fence():
        if request.fence:
            raise RefusedError(f"A fence cannot stand here: {reason}.", "To run the command without, use --no-fence.")
        say(f"Not fenced, though the setting run.fence asks for it: {reason}.")
    return not reason


def _wall_for(store: Store, repo: Repo, clone: Workspace | None, request: Request, bubblewrap: str, say: Say) -> Wall:
    settings = store.settings()
    writable = {
        *([clone.path] if clone else []),
        *access.writable_places(settings.allow_write, "The setting run.allow_write"),
        *access.writable_places(request.allow_write, "--allow-write"),
    }
    access.require_outside_the_surface(store, repo, writable)
    if any(is_within(bubblewrap, place) for place in writable):
        raise RefusedError(
            f"The first bwrap on PATH is {escape(bubblewrap)}, which a confined command can write.",
            "Remove it, or take its folder off PATH.",
        )
    presets = set(map(access.preset_in, (*settings.allow_write, *request.allow_write)))
    if request.agent in access.AGENT_PRESETS and presets.isdisjoint((request.agent, "agents")):
        say(f"{request.agent} cannot save its own state here. To let it, add: --allow-write {request.agent}")

    for folder in store.folders:
        make_private_folder(folder)  # only what exists can be hidden, and keys may come later
    readable = {*(access.existing_path(word, "--allow-read") for word in request.allow_read), *access.ssh_agent()}
    hidden = {
        path
        for path in access.hidden_paths(store, settings)
        if path in store.folders or not any(is_within(path, place) for place in readable)
    }
    remotes = (url for key, url in read_config(f"{repo.git_dir}/config") if url and key_shape(key) == "remote.*.url")
    needed = {
        os.getcwd(), *repo, os.path.expanduser("~"), *global_config_files(),
        sys.executable, sys.base_prefix, PACKAGE_FOLDER,
        *filter(os.path.isabs, os.get_exec_path()), shutil.which(request.command[0]) or "",
        *(os.path.join(repo.path, url.removeprefix("file://")) for url in remotes),
    }  # fmt: skip
    return Wall(writable, needed - {""}, readable, hidden, access.gpg_agent())
