"""Turns git's tracing on and off, through one include in the user's global config."""

import os

from guard.core.config.editing import render, with_items
from guard.core.errors import GuardError
from guard.core.syntax.keys import Config, by_key
from guard.core.text.redact import escape
from guard.engine.writers.trace_folder import MAX_FILES, trace_config_path, trace_target
from guard.engine.writers.traces import TRACED_VARIABLES
from guard.git.run import listed_config, parse_config, run_sealed
from guard.git.view import global_config_files, read_global_config
from guard.setup.user_files import Files, differing, from_home, is_writable, text_of
from guard.store.folders import Folders

# Git has one target for each format, and the last setting wins in silence. The plain one is the fallback.
_TARGET_KEYS = ("trace2.eventtarget", "trace2.normaltarget")
_ALL_TARGET_KEYS = (*_TARGET_KEYS, "trace2.perftarget")
_BOM = b"\xef\xbb\xbf"


def _text_of(path: str) -> bytes:
    return text_of(path) or b""


def is_global_config(path: str) -> bool:
    return path in map(os.path.realpath, global_config_files())


def _include(folders: Folders) -> Config:
    return (("include.path", from_home(trace_config_path(folders))),)


def _is_our_include(folders: Folders, key: str, value: str | None) -> bool:
    return key == "include.path" and os.path.realpath(os.path.expanduser(value or "")) == trace_config_path(folders)


def _including_files(folders: Folders) -> list[str]:
    files = dict.fromkeys(map(os.path.realpath, global_config_files()))
    return [path for path in files if any(_is_our_include(folders, *item) for item in _parsed(path))]


def _parsed(path: str) -> Config:
    config = parse_config(_text_of(path))
    if config is None:
        raise GuardError(f"Git cannot parse {escape(path)}.", "See where with: git config --global --list")
    return config


def _file_git_writes() -> str:
    xdg, home, *chosen = global_config_files()
    if chosen:
        return os.path.realpath(chosen[0])
    only_has_xdg = os.path.exists(xdg) and not os.path.exists(home)
    return os.path.realpath(xdg if only_has_xdg else home)


def _file_git_only_reads() -> str | None:
    """Return the XDG file, if git reads it wherever it is started and `git config --global` writes another."""
    xdg, home, *_ = map(os.path.realpath, global_config_files())
    # An editor that is started from the desktop may not have the shell's XDG_CONFIG_HOME.
    is_always_read = xdg == os.path.realpath(os.path.expanduser("~/.config/git/config"))
    if "GIT_CONFIG_GLOBAL" in os.environ or not is_always_read or _file_git_writes() != home or xdg == home:
        return None
    return xdg if is_writable(xdg) else None


def _users_own_keys(folders: Folders) -> dict[str, str]:
    """Return the trace2 keys that hold without guard's file."""
    system = {"GIT_CONFIG_NOSYSTEM": "0"} | {n: v for n, v in os.environ.items() if n.startswith("GIT_CONFIG_")}
    listing = run_sealed("config", "--includes", "-z", "--get-regexp", "^trace2", variables=system, accept=(0, 1, 128))
    items = [*listed_config(listing.stdout), *read_global_config()]
    if _including_files(folders):
        ours = parse_config(_text_of(trace_config_path(folders))) or ()
        items = [item for item in items if item not in ours]
    return {key: value or "" for key, value in items if key.startswith("trace2.")}


def _trace_config(folder: str, key: str, own_variables: str, *, is_capped: bool) -> bytes:
    variables = dict.fromkeys((*filter(None, own_variables.split(",")), *TRACED_VARIABLES))
    # Without the slash, git would create a file in place of a missing folder.
    config = [(key, folder + "/"), ("trace2.envvars", ",".join(variables))]
    if is_capped:
        config.append(("trace2.maxfiles", str(MAX_FILES)))
    note = b"# Lets guard tell which git command changed a repository. `guard uninstall` removes it.\n"
    return note + render(tuple(config))


def plan_tracing(folders: Folders) -> tuple[Files, str]:
    """Return the files that have to change to turn git's tracing on, and why it cannot be, if so."""
    own = _users_own_keys(folders)
    targets = {key: own[key] for key in _ALL_TARGET_KEYS if own.get(key, "").lower() not in ("", "0", "false")}
    key = next((key for key in _TARGET_KEYS if key not in targets), None)
    if key is None:
        return {}, "you use both trace2.eventTarget and trace2.normalTarget, and guard needs one of them"
    # The cap would also stop a user's own folder of traces.
    is_capped = "trace2.maxfiles" not in own and not any(t.endswith("/") or os.path.isdir(t) for t in targets.values())
    own_variables = own.get("trace2.envvars", "")
    files: Files = {trace_config_path(folders): _trace_config(folders.traces, key, own_variables, is_capped=is_capped)}

    must_win = key in own or "trace2.envvars" in own
    # An include that came with shared dotfiles stays where it is.
    may_be_overruled = must_win or os.path.lexists(trace_config_path(folders))
    if not _including_files(folders) or (may_be_overruled and not is_tracing(folders)):
        files |= _with_include(folders, must_win=must_win, has_own_keys=bool(own))
    return differing(files), ""


def _with_include(folders: Folders, *, must_win: bool, has_own_keys: bool) -> Files:
    """Put the include where the user's `git config --global include.path` does not meet it, if there is such a place.

    That command replaces any value of the key in the file that it writes, and `--add` goes under the last `[include]`.
    Git reads no `includeIf` for its tracing.
    """
    files, written = _without_include(folders), _file_git_writes()
    path = written if must_win else _file_git_only_reads() or written
    if path != written and not os.path.exists(written):
        files[written] = b""  # or git would write to the only file that there is
    text = files.get(path, _text_of(path)) or b""
    has_includes = "include.path" in by_key(parse_config(text) or ())
    if must_win or (path == written and not has_includes and not has_own_keys):
        # Here an include that git adds under guard's header still wins over the rest of the file.
        files[path] = with_items(text, _include(folders))
    else:
        # Here whatever the user sets wins.
        start = len(_BOM) if text.startswith(_BOM) else 0
        files[path] = text[:start] + render(_include(folders)) + text[start:]
    return files


def plan_no_tracing(folders: Folders) -> Files:
    own, written = trace_config_path(folders), _file_git_writes()
    files = _without_include(folders)
    if files and text_of(written) == b"" and is_writable(written):
        files[written] = b""  # `Originals` knows whether guard made it
    if os.path.lexists(own):
        files[own] = None
    return files


def _without_include(folders: Folders) -> Files:
    files: Files = {}
    for path in _including_files(folders):
        text, wanted = _text_of(path), tuple(item for item in _parsed(path) if not _is_our_include(folders, *item))
        block = render(tuple(item for item in _parsed(path) if item not in wanted))
        # The header stays if the user's own includes have come to stand under it.
        own_name = os.fsencode(os.path.basename(trace_config_path(folders)))
        lines = b"".join(line for line in text.splitlines(keepends=True) if own_name not in line)
        edited = next((new for new in (text.replace(block, b""), lines) if parse_config(new) == wanted), None)
        if edited is None:
            fix = "Remove that include by hand, then run the command again."
            raise GuardError(f"guard's include in {escape(path)} shares its line with something else.", fix)
        files[path] = edited
    return files


def is_tracing(folders: Folders) -> bool:
    """Whether git, with the global config as it stands, reports to guard's folder with the variables it needs."""
    target, config = trace_target(folders), by_key(read_global_config())
    variables = (config.get("trace2.envvars", ("",))[-1] or "").split(",")
    is_target = target is not None and config.get(target.key, ("",))[-1] == target.folder + "/"
    return is_target and set(TRACED_VARIABLES) <= set(variables)
