"""What well-known tools write into git's config as they set themselves up. Only these exact values are routine."""

import posixpath
import re
from collections.abc import Iterator
from itertools import takewhile

from guard.core.rules import patterns
from guard.core.rules.config_change import KeyChange
from guard.core.syntax.keys import Value, Values, key_shape, split_key, truth

_SOURCETREE_MERGE = '/Applications/Sourcetree.app/Contents/Resources/opendiff-w.sh "$LOCAL" "$REMOTE" -ancestor "$BASE"'
_GLOBAL_VALUES: dict[str, tuple[str, ...]] = {
    "core.pager": ("delta",),
    "interactive.difffilter": ("delta --color-only",),
    "difftool.sourcetree.cmd": ('opendiff "$LOCAL" "$REMOTE"',),
    "difftool.sourcetree.path": ("",),
    "mergetool.sourcetree.cmd": (f'{_SOURCETREE_MERGE} -merge "$MERGED"',),
    # Git's defaults, where they are also the careful choice, and so do no harm over the system's config either.
    "push.default": ("simple",),
    "clone.defaultremotename": ("origin",),
    "status.showuntrackedfiles": ("normal",),
    **dict.fromkeys(("http.sslverify", "clean.requireforce", "core.filemode", "core.protectntfs"), ("true",)),
    **dict.fromkeys(("push.followtags", "fetch.prunetags", "core.ignorestat"), ("false",)),
}

# Git's own helpers that keep a password safe, and Git Credential Manager. `store` writes it to a plain file.
_HELPER_NAME = r"cache(?: --timeout[= ]\d+)?|osxkeychain|libsecret|manager|manager-core"
_HELPER_PROGRAMS = (
    r"!(?P<folder>/[\w./+@-]*/)?(?:gh|glab) auth git-credential",
    r"!(?P<folder>/[\w./+@-]*/)\.(?:gh|glab)-wrapped_* auth git-credential",  # as Nix names a wrapped program
    r"(?P<folder>/[\w./+@-]*/)git-credential-(?:manager|manager-core|osxkeychain|libsecret)",
)

# As `scalar register` sets them, in any version of git. It starts with `am.keepCR`.
_SCALAR = """
    advice.fetchshowforcedupdates=false am.keepcr=true commitgraph.changedpaths=true commitgraph.generationversion=1
    core.autocrlf=false core.configwritelocktimeoutms=150 core.fscache=true core.fsmonitor=true
    core.multipackindex=true core.preloadindex=true core.safecrlf=false core.untrackedcache=true
    core.untrackedcache=false credential.https://dev.azure.com.usehttppath=true credential.validate=false
    feature.experimental=false feature.manyfiles=false fetch.showforcedupdates=false fetch.unpacklimit=1
    fetch.writecommitgraph=false gc.auto=0 gui.gcwarning=false index.skiphash=false index.skiphash=true
    index.threads=true index.version=4 log.excludedecoration=refs/prefetch/* merge.renames=true merge.stat=false
    pack.usebitmaps=false pack.usepathwalk=true pack.usesparse=true receive.autogc=false status.aheadbehind=false
"""

_LFS_COMMANDS = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
}
_ANY_LFS_COMMAND = r"git[- ]lfs (?:clean|smudge|filter|filter-process)(?: --skip)?(?: --)?(?: %f)?"


def is_lfs_filter(change: KeyChange) -> bool:
    if change.key == "filter.lfs.required":
        return [*map(truth, change.new)] == [True]
    if change.file.is_for_one_linked_worktree and skips_lfs_files(change):
        return True
    # git-lfs brings its older commands up to date.
    replaces_its_own = all(re.fullmatch(_ANY_LFS_COMMAND, value or "") for value in change.old)
    return change.texts == [_LFS_COMMANDS.get(change.key)] and replaces_its_own


def skips_lfs_files(change: KeyChange) -> bool:
    """Whether the filter is as after `git lfs install --skip-smudge`."""
    plain = [text.replace(" --skip", "", 1) for text in change.texts]
    return not change.old and plain != change.texts and plain == [_LFS_COMMANDS.get(change.key)]


def is_scalars(change: KeyChange) -> bool:
    is_registered = change.file.new.get("am.keepcr") == ("true",)
    added = [value for value in change.new if value not in change.old]
    if not is_registered or not added or not set(change.old) <= set(change.new):
        return False
    return all(f"{change.key}={value}" in _SCALAR.split() for value in added)


def is_stock_globally(change: KeyChange) -> bool:
    if key_shape(change.key) in ("credential.helper", "credential.*.helper"):
        return _sets_up_a_stock_helper(change)
    if change.old or len(change.new) != 1:
        return False
    text, facts = change.texts[0], change.file.facts
    # Sourcetree names an empty template, and an ignore file of its own.
    if change.key == "commit.template":
        return posixpath.basename(text) == ".stCommitMsg" and not facts.users_file(text).strip()
    if change.key == "core.excludesfile":
        is_sourcetrees = text.startswith(("/", "~/")) and posixpath.basename(text) == ".gitignore_global"
        return is_sourcetrees and patterns.hide_the_same(facts.default_ignore_file(), facts.users_file(text), facts)
    return text in _GLOBAL_VALUES.get(change.key, ())


def _sets_up_a_stock_helper(change: KeyChange) -> bool:
    # An empty value drops the helpers before it. gh writes one in place of all that its host had, and then itself.

    def is_stock(value: Value) -> bool:
        if not value or re.fullmatch(_HELPER_NAME, value):
            return True
        program = next(filter(None, (re.fullmatch(pattern, value) for pattern in _HELPER_PROGRAMS)), None)
        return program is not None and (not program["folder"] or change.file.facts.holds_programs(program["folder"]))

    is_for_one_host = bool(split_key(change.key)[1])
    # Git Credential Manager adds the empty value with one command, and itself with the next.
    is_first_step = change.new == (*change.old, "")
    if not change.new or not (is_for_one_host or change.new[-1] or is_first_step):
        return False
    # Taking the empty value out brings an older helper back to life.
    revived = set(_since_the_last_reset(change.new)) - set(_since_the_last_reset(change.old))
    return all(map(is_stock, revived | (set(change.new) - set(change.old))))


def _since_the_last_reset(helpers: Values) -> Iterator[Value]:
    return takewhile(bool, reversed(helpers))
