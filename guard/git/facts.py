"""Answers what the rules ask about one repository, for the length of one inspection."""

import io
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Protocol

from guard.core.errors import GuardError
from guard.core.model.baseline import Baseline
from guard.core.model.facts import Setting, Standing, Versioning, config_of
from guard.core.model.snapshot import (
    CONFIG_ROLES,
    MAX_FILE_BYTES,
    MAX_TEXT_BYTES,
    Entry,
    Repo,
    Snapshot,
    digest_of,
    is_within,
)
from guard.core.rules.patterns import matches_glob
from guard.core.syntax.keys import (
    Config,
    Value,
    Values,
    by_key,
    chooses_hooks,
    is_identity_or_signing,
    key_shape,
    split_key,
)
from guard.git import locate
from guard.git.effective import global_values
from guard.git.includes import IncludeCycleError, with_conditions, with_includes
from guard.git.overlay import Overlay
from guard.git.run import parse_config, run_sealed
from guard.git.view import (
    beside_global_config,
    global_conditions_by_key,
    has_blob,
    in_portions,
    is_blob,
    read_config,
    read_global_config,
    view_of,
)
from guard.system.files import names_in, read_or_empty, stamp_of

if TYPE_CHECKING:
    from guard.git.past_file import PastFile

_ON_URL = "hasconfig:remote.*.url:"
_CHECKOUT_NS = 2_000_000_000
_LONGEST_CHECKOUT_SECONDS = 600
# Where package managers put programs. A watcher's own PATH is often shorter than the user's.
_PROGRAM_FOLDERS = """
    /bin /usr /snap /nix/store /run/current-system /etc/profiles /opt/homebrew /opt/local /home/linuxbrew /Library
    ~/bin ~/.local/bin ~/go/bin ~/.nix-profile ~/.linuxbrew ~/.dotnet/tools ~/.asdf ~/.local/share/mise ~/.pixi
"""


class Elsewhere(Protocol):
    """What the store knows beyond the baseline in hand."""

    @property
    def trace_config(self) -> str:
        """The file through which guard itself turns git's tracing on."""

    def user_baseline(self) -> Baseline | None: ...

    def standing_of(self, value: str, git_dir: str) -> Standing: ...

    def predates_its_rule(self, name: str, value: str) -> bool: ...


class RepoFacts:
    """Answers the rules' questions from the disk and from git."""

    def __init__(
        self,
        repo: Repo,
        stored: Callable[[str], bytes],
        elsewhere: Elsewhere | None = None,
        overlay: Overlay | None = None,
    ) -> None:
        self.repo, self.overlay = repo, overlay or Overlay()
        self.fresh: dict[str, bytes] = dict(self.overlay.contents)  # read or made in this inspection, by digest
        self._stored, self._elsewhere = stored, elsewhere
        self._urls: dict[tuple[str, bool], dict[str, set[str]]] = {}
        self._tracked: dict[str, bool] = {}
        self._listings: dict[str, bytes] = {}  # of tracked files, by git directory
        self._past_files: dict[str, PastFile] = {}
        self._inherited: dict[tuple[str, str], Values | None] = {}

    def content(self, entry: Entry) -> bytes:
        content = self.fresh.get(entry.digest)
        return self._stored(entry.digest) if content is None else content

    def remember(self, entry: Entry, content: bytes) -> Entry:
        entry = entry.holding(content)
        self.fresh[entry.digest] = content
        return entry

    def parse(self, text: bytes) -> Config | None:
        return parse_config(text)

    def may_be_in_checkout(self, path: str) -> bool:
        if os.path.lexists(self.repo.absolute("index.lock")):
            return True
        while (stamp := stamp_of(path)) is None:
            path = os.path.dirname(path)  # a removal shows in the folder above
        return abs(time.time_ns() - stamp.changed_ns) < _CHECKOUT_NS

    def hook_on_disk(self, path: str) -> Entry | None:
        return self.overlay.entry(self.repo.absolute(path), "hook", "", self.fresh)

    def is_stock_template(self, digest: str) -> bool:
        return digest in _stock_templates()

    def inherited(self, key: str, scope: str) -> Values | None:
        if (key, scope) not in self._inherited:  # each branch's upstream asks, and the answer may take a git process
            self._inherited[key, scope] = self._global_values(key, scope)
        return self._inherited[key, scope]

    def _global_values(self, key: str, scope: str) -> Values | None:
        values = self._global_keys.get(key, ())
        is_guarded = chooses_hooks(key) or is_identity_or_signing(key)
        if conditions := self._conditions.get(key):
            if is_guarded and any(each.startswith("onbranch:") or "worktrees" in each for each in conditions):
                return None  # each checkout may have another value
            try:
                values = global_values(self.repo.absolute(scope), key)
            except GuardError:
                return None
        # Or a value that was planted in the global config would vouch for its copy.
        return None if is_guarded and values and not self._is_approved_globally(key, values[-1]) else values

    @cached_property
    def _global_keys(self) -> dict[str, Values]:
        return by_key(read_global_config())

    @cached_property
    def _conditions(self) -> dict[str, set[str]]:
        return global_conditions_by_key()

    def url_conditions(self, url: str) -> set[str]:
        conditions = {each for conditions in self._conditions.values() for each in conditions}
        globs = (each.removeprefix(_ON_URL) for each in conditions if each.startswith(_ON_URL))
        return {glob for glob in globs if matches_glob(url, glob)}

    @cached_property
    def _approved_globally(self) -> Mapping[str, Entry]:
        baseline = self._elsewhere.user_baseline() if self._elsewhere else None
        return baseline.snapshot.entries if baseline else {}

    def _is_approved_globally(self, key: str, value: Value) -> bool:
        entries = self._approved_globally.values()
        return any((key, value) in (config_of(entry, self) or ()) for entry in entries if entry.role in CONFIG_ROLES)

    def global_hooks(self) -> list[Entry]:
        try:
            return [e for path, e in self._approved_globally.items() if e.role == "hook" and ".sample" not in path]
        except GuardError:  # the check of the global config tells of that damage
            return []

    def standing_of(self, value: str, git_dir: str) -> Standing:
        return self._elsewhere.standing_of(value, git_dir) if self._elsewhere else "unknown"

    def predates_its_rule(self, name: str, value: str) -> bool:
        return self._elsewhere is not None and self._elsewhere.predates_its_rule(name, value)

    def global_settings(self, snapshot: Snapshot) -> dict[str, list[Setting]] | None:
        unreadable = []

        def read(named: str) -> Config:
            path = locate.named_path("/", named)
            entry = snapshot.entries.get(path)
            if entry and entry.kind == "link":
                path, entry = entry.target, snapshot.entries.get(entry.target)
            config = config_of(entry, self)
            if config is None and entry and entry.kind != "device":
                unreadable.append(path)
            is_guards = self._elsewhere is not None and path == self._elsewhere.trace_config
            return tuple(item for item in config or () if not (is_guards and item[0].startswith("trace2.")))

        settings: dict[str, list[Setting]] = {}
        try:
            for top in (root.path for root in snapshot.roots if root.role == "config"):
                for key, value, conditions in with_conditions(with_includes(read(top), top, read, whole=True)):
                    settings.setdefault(key, []).append(Setting(value, tuple(conditions)))
        except IncludeCycleError:
            return None
        return None if unreadable else settings

    def users_file(self, value: str) -> bytes:
        return read_or_empty(locate.named_path("/", value), MAX_TEXT_BYTES, follow=True)

    def default_ignore_file(self) -> bytes:
        return self.users_file(beside_global_config("ignore"))

    def ignored_by_the_project(self) -> bytes:
        return self._projects_ignore_file

    @cached_property
    def _projects_ignore_file(self) -> bytes:
        has_project = self.repo.primary and not self.repo.is_user
        return read_or_empty(f"{self.repo.primary}/.gitignore", MAX_TEXT_BYTES) if has_project else b""

    def holds_programs(self, folder: str) -> bool:
        folder = os.path.normpath(folder)
        # npm puts a project's own folder on the PATH of its scripts.
        if folder in os.get_exec_path() and "/node_modules/" not in folder:
            return True
        return any(is_within(folder, os.path.expanduser(usual)) for usual in _PROGRAM_FOLDERS.split())

    def named_path(self, folder: str, value: str) -> str:
        return locate.named_path(folder, value)

    def default_branches(self) -> set[str]:
        return self._default_branches

    @cached_property
    def _default_branches(self) -> set[str]:
        remotes = self.repo.absolute("refs/remotes")
        heads = (locate.pointer_text(f"{remotes}/{remote}/HEAD").strip() for remote in names_in(remotes))
        chosen = self._global_keys.get("init.defaultbranch", ())
        return {"main", "master", "trunk", *filter(None, chosen), *(head.split("/", 3)[-1] for head in heads if head)}

    @cached_property
    def _checkouts(self) -> dict[str, str]:
        """The checkouts, by git directory."""
        return {} if self.repo.is_user else locate.checkouts_of(self.repo)

    @cached_property
    def _checkouts_by_head(self) -> dict[str, list[str]]:
        checkouts: dict[str, list[str]] = {}
        for git_dir, checkout in self._checkouts.items():
            checkouts.setdefault(locate.pointer_text(f"{git_dir}/HEAD").strip(), []).append(checkout)
        return checkouts

    def checkouts_on(self, branch: str) -> tuple[str, ...] | None:
        is_readable = self.ref_format("") == "files"
        return tuple(self._checkouts_by_head.get(f"ref: refs/heads/{branch}", ())) if is_readable else None

    def is_null_device(self, path: str) -> bool:
        try:
            return os.lstat(self.repo.absolute(path)).st_rdev == os.stat(os.devnull).st_rdev
        except OSError:
            return False

    def tracks_files_in(self, folder: str) -> bool:
        if folder not in self._tracked:
            # A linked worktree may be on another branch, but is asked only if it has such a folder.
            asked = (
                (git_dir, checkout)
                for git_dir, checkout in self._checkouts.items()
                if checkout == self.repo.primary or os.path.lexists(f"{checkout}/{folder}")
            )
            self._tracked[folder] = any(self._index_has(git_dir, checkout, folder) for git_dir, checkout in asked)
        return self._tracked[folder]

    def _index_has(self, git_dir: str, checkout: str, folder: str) -> bool:
        # Every commit pays for this, so git runs only where the index's own bytes leave doubt.
        index = f"{git_dir}/index"
        if not os.path.lexists(index) or lacks_folder(read_or_empty(index, MAX_FILE_BYTES), folder):
            return False
        try:
            return os.fsencode(f"/{folder}/") in self._listing(git_dir, checkout)
        except FileNotFoundError:  # the worktree has just gone
            return False
        except GuardError:
            return True

    def _listing(self, git_dir: str, checkout: str) -> bytes:
        """Return the tracked paths, each between a NUL with a slash, and a NUL."""
        if git_dir not in self._listings:
            with view_of(self.repo.git_dir, checkout, git_dir) as view:
                self._listings[git_dir] = b"\0/" + view.run("ls-files", "-z").stdout.replace(b"\0", b"\0/")
        return self._listings[git_dir]

    def is_tracked(self, path: str, scope: str) -> bool:
        git_dir = self.repo.absolute(scope).rstrip("/")
        lock, checkout = stamp_of(f"{git_dir}/index.lock"), self._checkouts.get(git_dir)
        # Git writes the files first, and the index last.
        if checkout is None or (lock and time.time() - lock.changed_at < _LONGEST_CHECKOUT_SECONDS):
            return True
        name, index = os.fsencode(os.path.relpath(path, checkout)), read_or_empty(f"{git_dir}/index", MAX_FILE_BYTES)
        if len(name).to_bytes(2) + name + b"\0" in index:  # its usual form there, which spares every commit a git
            return True
        try:
            listing = self._listing(git_dir, checkout)
        except (FileNotFoundError, GuardError):  # it may be somebody's tracked work
            return True
        # The folder itself is tracked if it is a link or a submodule.
        return any(b"\0/%b\0" % each in listing for each in (name, os.path.dirname(name)))

    def _past_file(self, path: str, scope: str) -> "PastFile":
        from guard.git.past_file import PastFile, past_file  # only a finding needs it

        if path not in self._past_files:
            git_dir = self.repo.absolute(scope).rstrip("/")
            name = os.path.relpath(path, self._checkouts[git_dir])
            try:
                self._past_files[path] = past_file(self.repo.git_dir, git_dir, name, MAX_TEXT_BYTES)
            except (FileNotFoundError, GuardError):  # it may have been somebody's tracked work
                self._past_files[path] = PastFile([], time.time())
        return self._past_files[path]

    def committed_texts(self, path: str, scope: str) -> list[bytes]:
        return self._past_file(path, scope).texts

    def may_have_left_the_index(self, path: str, scope: str) -> bool:
        file, index = stamp_of(path), stamp_of(self.repo.absolute(scope + "index"))
        # Any `git status` may write the index, so its age alone would spare what was planted a moment before.
        if file is None or index is None or file.changed_ns > index.changed_ns:
            return False
        if self._past_file(path, scope).held_until >= int(file.changed_at):
            return True
        return has_blob(self.repo.git_dir, read_or_empty(path, MAX_TEXT_BYTES))  # as `git add` leaves one

    def is_file_in_a_checkout(self, path: str) -> bool:
        paths = (f"{checkout}/{path}" for checkout in self._checkouts.values())
        return any(os.path.lexists(each) and not os.path.isdir(each) for each in paths)

    def holds_only_worktrees(self, folder: str) -> bool:
        if self.repo.is_user:
            return False
        top, worktrees = f"{self.repo.primary}/{folder}", set(self._checkouts.values())
        for above, subfolders, files in () if top in worktrees else os.walk(top):
            if set(files) - {".DS_Store", ".gitignore"}:
                return False
            subfolders[:] = [name for name in subfolders if f"{above}/{name}" not in worktrees]
        return bool(self.repo.primary) and os.path.isdir(top)

    def is_protected_checkout(self, path: str) -> bool:
        found = locate.locate(path) if os.path.lexists(path) else None
        if not found or found.doubtful or found.checkout != os.path.realpath(path):
            return False
        return bool(locate.identity_of(found.repo.git_dir).token)

    def is_checked_out(self, scope: str, folder: str) -> bool:
        git_dir = self.repo.absolute(scope).rstrip("/")
        return os.path.lexists(f"{git_dir}/index") and self._git_dir_of(folder) == git_dir

    def holds_other_files(self, folder: str) -> bool:
        if self._git_dir_of(folder).startswith(self.repo.git_dir + "/"):
            return False
        return os.path.isdir(folder) and (not os.access(folder, os.R_OK) or bool(names_in(folder)))

    def ref_format(self, scope: str) -> str:
        # Beside reftables, git keeps a file in place of `refs/heads` to stop older versions.
        marks = (self.repo.absolute(scope + name) for name in ("reftable/tables.list", "refs/heads"))
        return "reftable" if all(map(os.path.isfile, marks)) else "files"

    def versioning(self, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        if any(entry and entry.kind == "special" for entry in files.values()):
            # Git would wait for ever on a FIFO named .gitignore, and shows no FIFO in its status.
            return {path: "hidden" if e and e.kind == "special" else "unknown" for path, e in files.items()}
        by_checkout: dict[str, list[str]] = {}
        for path in files:
            by_checkout.setdefault(self._nearest_checkout(path), []).append(path)
        result: dict[str, Versioning] = {}
        for checkout, paths in by_checkout.items():
            for portion in in_portions(paths):
                result |= self._versioning_in(checkout, {path: files[path] for path in portion})
        return result

    def _nearest_checkout(self, path: str) -> str:
        """Hooks may live in a submodule, which has a HEAD of its own."""
        while (path := os.path.dirname(path)).startswith(self.repo.primary + "/"):
            if locate.is_git_dir(self._git_dir_of(path)) and self._git_dir_of(path).startswith(self.repo.git_dir + "/"):
                return path
        return self.repo.primary

    def _git_dir_of(self, checkout: str) -> str:
        if checkout == self.repo.primary:
            return self.repo.git_dir
        return locate.git_dir_named_by(checkout) or os.devnull

    def _versioning_in(self, checkout: str, files: Mapping[str, Entry | None]) -> dict[str, Versioning]:
        names = {path: path.removeprefix(checkout + "/") for path in files}
        with view_of(self._git_dir_of(checkout), checkout) as view:
            listed = view.records("ls-files", "-zvco", "--exclude-standard", "--", *names.values())
            # HEAD is unborn in a repository without commits.
            committed = view.records("ls-tree", "-zr", "HEAD", "--", *names.values(), accept=(0, 128))
            tags = {record[2:]: record[0] for record in listed}
            # Git lists no file whose write has not landed yet. Nor can it go by a .gitignore that is still to come.
            to_come = [names[path] for path, entry in files.items() if entry and not os.path.lexists(path)]
            if to_come and ".gitignore" not in map(os.path.basename, files):
                tags = dict.fromkeys(view.not_ignored(to_come), "?") | tags
        blobs = {name: details.split() for details, _, name in (record.partition("\t") for record in committed)}
        result: dict[str, Versioning] = {}
        for path, entry in files.items():
            blob, tag = blobs.get(names[path]), tags.get(names[path], "")
            if self._is_blob(path, entry, blob):
                result[path] = "committed"
            elif tag == "?":
                result[path] = "untracked"
            elif tag in ("H", "M") or (entry is None and not tag):
                result[path] = "modified"
            else:
                # Ignored, or marked skip-worktree or assume-unchanged. A sparse checkout leaves files out.
                result[path] = "hidden" if entry else "committed"
        return result

    def _is_blob(self, path: str, entry: Entry | None, blob: list[str] | None) -> bool:
        if entry is None or entry.kind == "folder":
            return blob is None
        if blob is None or entry.kind not in ("file", "link"):
            return False
        if entry.kind == "link":
            mode, content = "120000", os.fsencode(entry.link)
        else:
            mode = "100755" if entry.mode & 0o100 else "100644"
            content = self.fresh.get(entry.digest) or read_or_empty(path, MAX_FILE_BYTES)
        committed_mode, _, committed_id = blob
        return mode == committed_mode and is_blob(content, committed_id)

    def submodule_urls(self, name: str, scope: str) -> Iterator[str]:
        git_dir = locate.common_dir_of(self.repo.absolute(scope).rstrip("/"))
        committed = self._gitmodules_urls(git_dir, in_refs=True).get(name)
        # Only `git submodule add` has a reason to go by a file that nobody has committed yet.
        yield from committed or self._gitmodules_urls(git_dir, in_refs=False).get(name, set())

    def _gitmodules_urls(self, git_dir: str, in_refs: bool) -> dict[str, set[str]]:
        if (git_dir, in_refs) not in self._urls:
            self._urls[git_dir, in_refs] = urls_by_submodule(git_dir, self.repo.primary, in_refs=in_refs)
        return self._urls[git_dir, in_refs]


def digests_in(folder: str) -> frozenset[str]:
    paths = (os.path.join(above, name) for above, _, names in os.walk(folder) for name in names)
    return frozenset(digest_of(read_or_empty(path, MAX_TEXT_BYTES, follow=True)) for path in paths)


@cache
def _stock_templates() -> frozenset[str]:
    import tempfile  # slow to import, and rarely needed

    with tempfile.TemporaryDirectory(prefix="guard-template-") as scratch:
        run_sealed("init", "--quiet", "--bare", variables={"GIT_DIR": scratch})
        return digests_in(f"{scratch}/hooks")


# The cached tree, up to the count of its root. That is -1 once a file was added since the tree was made.
_WHOLE_TREE = rb"(?s)TREE....\0\d+ \d+\n"


def lacks_folder(index: bytes, folder: str) -> bool:
    """Whether an index's own bytes show that it has no file in a folder of this name, at any depth. False in doubt."""
    # Version 4 shortens each path by the one before it, and a split index has most paths in another file.
    if index[4:8] in (b"\0\0\0\2", b"\0\0\0\3") and b"link\0" not in index:
        return os.fsencode(f"{folder}/") not in index
    tree = re.search(_WHOLE_TREE, index)
    return tree is not None and index.find(os.fsencode(os.path.basename(folder)) + b"\0", tree.end()) < 0


_MAX_REFS_SEARCHED = 2000
_MAX_GITMODULES_BYTES = 256 << 10


def urls_by_submodule(git_dir: str, primary: str, *, in_refs: bool) -> dict[str, set[str]]:
    """Return the addresses that `.gitmodules` files give, by submodule, in each form that git may write to config.

    The files are those in the checkouts, or those at the tips of the branches and at each detached HEAD.
    """
    config = by_key(read_config(f"{git_dir}/config"))
    main = locate.resolve(git_dir, config.get("core.worktree", ("",))[-1] or "") or primary
    checkouts = [c for c in (main, *locate.linked_worktrees(git_dir).values()) if c]
    bases = [v for key, values in config.items() if key_shape(key) == "remote.*.url" for v in values if v]
    in_checkouts = (read_or_empty(f"{checkout}/.gitmodules", MAX_TEXT_BYTES) for checkout in checkouts)
    urls: dict[str, set[str]] = {}
    for text in set(_gitmodules_in_refs(git_dir) if in_refs else in_checkouts):
        modules = parse_config(text) or ()
        folders = {split_key(key)[1]: value for key, value in modules if key.endswith(".path")}
        for key, url in modules:
            if url and key_shape(key) == "submodule.*.url":
                name = split_key(key)[1]
                urls.setdefault(name, set()).update(_absolute_urls(url, bases or checkouts))
                urls[name].update(_under_relative_remotes(url, bases, checkouts, folders.get(name) or name))
    return urls


def _gitmodules_in_refs(git_dir: str) -> list[bytes]:
    if not locate.is_git_dir(git_dir):
        return []
    with view_of(git_dir) as view:
        listing = ("for-each-ref", f"--count={_MAX_REFS_SEARCHED}", "--format=%(objectname):.gitmodules")
        wanted = view.run(*listing, "refs/heads", "refs/remotes", accept=(0, 128)).stdout
        heads = (locate.pointer_text(f"{each}/HEAD").strip() for each in (git_dir, *locate.linked_worktrees(git_dir)))
        wanted += "".join(f"{head}:.gitmodules\n" for head in heads if re.fullmatch("[0-9a-f]+", head)).encode()
        found = view.run("cat-file", "--batch-check", stdin=wanted, accept=(0, 128)).stdout
        rows = (line.split() for line in set(found.decode().splitlines()))
        blobs = (row for row in rows if "blob" in row)  # the others are missing, or no files
        sizes = {name: int(size) for name, _, size in blobs if int(size) <= _MAX_GITMODULES_BYTES}
        batch = io.BytesIO(view.run("cat-file", "--batch=", stdin="\n".join(sizes).encode()).stdout)
    # Each stands between two newlines.
    return [batch.read(size + 2)[1:-1] for size in sizes.values()]


def _absolute_urls(url: str, bases: list[str]) -> set[str]:
    # Git resolves a relative submodule URL against one of the superproject's remotes.
    if not url.startswith(("./", "../")):
        return {url}
    urls = set()
    for base in bases:
        base, rest, separator = base.rstrip("/"), url, "/"
        while rest.startswith(("./", "../")):
            step, _, rest = rest.partition("/")
            if step == "..":
                separator = "/" if "/" in base else ":"
                base = base.rpartition(separator)[0]
        urls.add(base + separator + rest.rstrip("/"))
    return urls


def _under_relative_remotes(url: str, bases: list[str], checkouts: list[str], folder: str) -> Iterator[str]:
    """The result is relative too. In the submodule, git writes it from the checkout's top or from its own folder."""
    if not url.startswith(("./", "../")):
        return
    for base in bases:
        if not base.startswith("/") and ":" not in base:
            relative = os.path.normpath(os.path.join(base, url))
            for spelling in (relative, f"./{relative}"):
                yield from (spelling, "../" * (folder.count("/") + 1) + spelling)
                yield from (f"{checkout}/{spelling}" for checkout in checkouts)
