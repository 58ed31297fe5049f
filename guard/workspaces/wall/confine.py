"""Runs a command behind the wall, and stands in for it: its signals, stops and end are this process's.

The whole tree is mounted read-only, and only what is allowed is mounted writable on top. Nothing
that matters rests on a mount over a single file: the kernel drops such a mount as soon as anyone
outside renames another file to that name, as git and most editors do to save.
"""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum, auto
from typing import NamedTuple, NoReturn

from guard.core.errors import RefusedError
from guard.core.model.snapshot import is_within
from guard.core.text.redact import safe_text
from guard.system.files import names_in
from guard.system.interpreter import PACKAGE_FOLDER
from guard.system.seccomp import (
    ALLOW,
    CALL_CONVENTION,
    CALL_NUMBER,
    CONVENTIONS,
    EQUALS,
    X32_BIT,
    assemble,
    fail_with,
    load,
    load_argument,
    when,
)
from guard.system.stand_in import PASSED_ON, end_as, follow, open_terminal, pass_on_signals

# Guard may be installed where the wall hides it, so the first process gets its modules at a place of its own.
_MODULES_INSIDE = "/run/guard-run"
_MODULES = ("workspaces/wall/inside.py", "system/stand_in.py")
_FIRST_PROCESS = f"import sys; sys.path.append({_MODULES_INSIDE!r}); import guard.workspaces.wall.inside as i; i.main()"
_ISOLATION = (
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--cap-drop",
    "ALL",
    "--die-with-parent",
    "--as-pid-1",
)

_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
# By calling convention: the numbers of `ioctl`.
_IOCTLS = {"x86_64": (16, X32_BIT | 514, X32_BIT | 16), "i386": (54,), "aarch64": (29,), "arm": (54,)}

# These hold other programs' sockets, so the command gets empty ones of its own.
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run")
# What name lookup and NixOS keep among them.
_SYSTEM_PLACES = (
    "/run/nscd", "/run/systemd/resolve", "/run/resolvconf", "/run/current-system", "/run/wrappers",
    "/run/opengl-driver",
)  # fmt: skip
_SSH_SNIPPETS = "/etc/ssh/ssh_config.d"


class Wall(NamedTuple):
    """What a confined command may write, and what it may not see."""

    writable: Collection[str]
    needed: Collection[str]  # must stay readable, even if it lies in a private folder
    shown: Collection[str]  # the same, but without its neighbours
    hidden: Collection[str]
    substitutes: Mapping[str, str]  # by path: the file to show there instead


class _Rank(IntEnum):
    """Why a path is mounted. Of two mounts at one path, the later kind wins."""

    NEIGHBOUR = auto()  # of a hidden file
    KEPT = auto()
    PRIVATE = auto()
    WRITABLE = auto()
    HIDING = auto()
    SUBSTITUTE = auto()


class _Mount(NamedTuple):
    """One mount of the wall."""

    path: str
    rank: _Rank
    arguments: tuple[str, ...]


def _cannot_confine(reason: str, fix: str) -> RefusedError:
    return RefusedError(
        f"Cannot confine the command: {reason}.", f"{fix}To run it without the wall, add --unconfined.".lstrip()
    )


def find_bubblewrap() -> str:
    if sys.platform != "linux":
        raise _cannot_confine("that needs Linux", "")
    # A relative folder on PATH, or the clone's own virtualenv, could hold a stand-in left by the last agent.
    bubblewrap = shutil.which("bwrap", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))
    if bubblewrap is None:
        raise _cannot_confine("bubblewrap is not installed", "Install your distribution's `bubblewrap` package. ")
    return os.path.realpath(bubblewrap)


def _pipe_with(content: bytes) -> int:
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return reading


def run_confined(bubblewrap: str, wall: Wall, command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Run the command, then exit with its code, or die of the signal that it died of."""
    terminal, seccomp = open_terminal(), _keystroke_filter()
    ours, theirs = socket.socketpair()
    channel, stderr = theirs.detach(), os.dup(2)
    descriptors = [channel, stderr]
    arguments = [bubblewrap, *_ISOLATION, *_mount_arguments(wall, descriptors), "--chdir", os.getcwd()]
    if seccomp:
        descriptors.append(_pipe_with(seccomp))
        arguments += ("--seccomp", str(descriptors[-1]))
    else:
        arguments.append("--new-session")
    for module in _MODULES:
        arguments += ("--ro-bind", f"{PACKAGE_FOLDER}/{module}", f"{_MODULES_INSIDE}/guard/{module}")
    arguments += ("--", os.path.realpath(sys.executable), "-I", "-S", "-B", "-c", _FIRST_PROCESS)
    # An abstract socket has no file to hide.
    has_abstract_bus = "abstract=" in os.environ.get("DBUS_SESSION_BUS_ADDRESS", "")
    arguments += (str(channel), str(stderr), str(has_abstract_bus), *command)

    # bubblewrap inherits the mask, so a Ctrl-C that the command handles does not tear the wall down.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    # Without a terminal to share, the command need not share a process group either.
    process = subprocess.Popen(
        arguments, env=environment, pass_fds=descriptors, stderr=subprocess.PIPE, start_new_session=terminal is None
    )
    for descriptor in descriptors:
        os.close(descriptor)
    reports = ours.makefile("rb")
    if reports.readline() != b"started\n":
        raise _failure_to_start(process.communicate()[1])
    shares_terminal = terminal is not None and seccomp is not None
    early = signal.sigpending()

    def has_missed_the_command(received: signal.struct_siginfo) -> bool:
        if received.si_signo in early:
            early.discard(received.si_signo)
            return True
        # A terminal signals the whole group itself. Only its hang-up goes to the session's leader alone.
        is_from_terminal = shares_terminal and received.si_code > 0
        return not is_from_terminal or (received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid())

    pass_on_signals(ours.fileno(), has_missed_the_command)
    code = follow(map(int, reports), should_stop=lambda: shares_terminal)
    process.wait()
    end_as(code, terminal)


def _failure_to_start(stderr: bytes) -> RefusedError:
    reason = safe_text(os.fsdecode(stderr).strip().rstrip(".")[-300:])
    fix = ""
    if any(word in reason for word in ("namespace", "uid map", "proc")):
        fix = "bubblewrap needs unprivileged user namespaces, which a container or AppArmor may forbid. "
    return _cannot_confine(reason or "bubblewrap ended without a word", fix)


def _keystroke_filter() -> bytes | None:
    """Return a filter that stops typing into the terminal of the user's shell, or None on an unknown machine.

    bubblewrap's other remedy, a new session, would take the terminal's job control and /dev/tty away.
    """
    conventions = CONVENTIONS.get(os.uname().machine)
    if conventions is None:
        return None
    refuse_ioctl = load(CALL_CONVENTION)
    for convention, code in conventions.items():
        by_number = load(CALL_NUMBER)
        for number in _IOCTLS[convention]:
            by_number += when(EQUALS, number, fail_with(errno.EPERM))
        refuse_ioctl += when(EQUALS, code, by_number + ALLOW)
    # The kernel ignores the high half of the request.
    program = load_argument(1)
    for request in (_TIOCSTI, _TIOCLINUX):
        program += when(EQUALS, request, refuse_ioctl + ALLOW)
    return assemble(program + ALLOW)


def _bind(path: str, rank: _Rank, option: str = "--ro-bind-try") -> _Mount:
    if os.path.islink(path):
        return _Mount(path, rank, ("--symlink", os.readlink(path), path))
    return _Mount(path, rank, (option, path, path))


def _tmpfs(path: str, rank: _Rank, mode: str = "0700") -> _Mount:
    return _Mount(path, rank, ("--perms", mode, "--tmpfs", path))


def _nearest(path: str, folders: Iterable[str]) -> str:
    """Return the innermost of the folders that holds the path, or ""."""
    return max((folder for folder in folders if is_within(path, folder)), key=len, default="")


def _private_folders() -> set[str]:
    runtime = (os.environ.get("XDG_RUNTIME_DIR", ""), f"/run/user/{os.getuid()}")
    return {os.path.realpath(path) for path in (*_PRIVATE_FOLDERS, *runtime) if os.path.isdir(path)} - {"/"}


def _kept_in(private: Collection[str], needed: Iterable[str]) -> set[str]:
    """Return what stays in private folders: whole top-level entries, so a write beside a needed one fails."""
    return {
        f"{folder}/{path.removeprefix(folder + '/').partition('/')[0]}"
        for named in needed
        for path in (os.path.abspath(named), os.path.realpath(named))
        for folder in private
        if path.startswith(folder + "/") and os.path.exists(path)
    }


def _hiding(wall: Wall, private: Collection[str], kept: Collection[str]) -> Iterator[_Mount]:
    def is_in_sight(path: str) -> bool:
        is_in_hidden_folder = _nearest(os.path.dirname(path), wall.hidden)
        return not is_in_hidden_folder and _nearest(path, (*private, *kept, *wall.writable)) not in private

    by_folder: dict[str, set[str]] = {}
    for path in filter(is_in_sight, wall.hidden):
        if os.path.isdir(path):
            yield _tmpfs(path, _Rank.HIDING)
        elif os.path.dirname(path) in ("/", *private) or _nearest(path, wall.writable):
            yield _Mount(path, _Rank.HIDING, ("--ro-bind", os.devnull, path))
        else:
            by_folder.setdefault(os.path.dirname(path), set()).add(path)
    # The folder is built anew without the file, which then stays out of sight however it is replaced.
    for folder, files in by_folder.items():
        yield _tmpfs(folder, _Rank.HIDING)
        neighbours = {f"{folder}/{name}" for name in names_in(folder)} - files
        yield from (_bind(path, _Rank.NEIGHBOUR) for path in neighbours)


def _ssh_snippets(descriptors: list[int]) -> Iterator[_Mount]:
    """Mount copies of ssh's snippets. Inside, root's files seem to be nobody's, and ssh refuses to include those."""
    paths = [f"{_SSH_SNIPPETS}/{name}" for name in names_in(_SSH_SNIPPETS)] if os.access(_SSH_SNIPPETS, os.R_OK) else []
    if paths:
        yield _tmpfs(os.path.realpath(_SSH_SNIPPETS), _Rank.HIDING)
    for path in paths:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            descriptors.append(os.open(path, os.O_RDONLY))
            copy = f"{os.path.realpath(_SSH_SNIPPETS)}/{os.path.basename(path)}"
            yield _Mount(copy, _Rank.HIDING, ("--perms", "0644", "--file", str(descriptors[-1]), copy))


def _mount_arguments(wall: Wall, descriptors: list[int]) -> list[str]:
    """Return bubblewrap's arguments. Adds to `descriptors` the open files that the arguments name."""
    private = {folder for folder in _private_folders() if folder not in wall.writable}
    kept = _kept_in(private, (*wall.needed, *wall.writable)) - private
    wanted = {*wall.shown, *_SYSTEM_PLACES, os.path.realpath("/etc/resolv.conf")} - private
    covered = {path for path in wanted if _nearest(path, (*private, *kept, *wall.hidden, *wall.writable)) in private}
    single = {path for path in covered if _nearest(os.path.dirname(path), covered) == ""}
    hiding = [*_hiding(wall, private, kept | single), *_ssh_snippets(descriptors)]
    mounts = [
        *(_bind(path, _Rank.KEPT) for path in kept | single if os.path.exists(path)),
        *(_tmpfs(path, _Rank.PRIVATE, "1777" if path.endswith("/tmp") else "0700") for path in private),
        *(_bind(path, _Rank.WRITABLE, "--dev-bind" if is_within(path, "/dev") else "--bind") for path in wall.writable),
        *hiding,
        *(_Mount(path, _Rank.SUBSTITUTE, ("--ro-bind", other, path)) for path, other in wall.substitutes.items()),
    ]
    # A folder sorts before what is in it.
    by_path = {mount.path: mount for mount in sorted(mounts)}
    arguments = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for mount in by_path.values():
        arguments += mount.arguments
    for mount in hiding:
        if "--tmpfs" in mount.arguments:
            arguments += ("--remount-ro", mount.path)
    return arguments
