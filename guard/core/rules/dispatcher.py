"""The dispatcher: a hooks folder of guard's, which git reads in place of one that guard may not edit.

Each shim in it runs the gate, if its event has one, and then the hook that git would have run without guard. An
include at the end of the config puts it in force, so the project's own `core.hooksPath` stays where it is.
"""

import posixpath
import re

from guard.core.rules.gate import GATE_EVENTS, call_of
from guard.core.rules.hooks import HOOK_NAMES, LFS_HOOK_NAMES
from guard.core.syntax.keys import DISPATCHER, DISPATCHER_INCLUDE, Config

DISPATCH = "dispatch"
SHIM = b'#!/bin/sh\n# Written by guard; `guard unprotect` removes it.\n. "${0%/*}/dispatch"\n'
# A shim for the first two would slow every fetch and `git status`, and one for the third replaces what git does
# by itself. So the dispatcher links them in once the project has such a hook.
LINKED_WHEN_NEEDED = ("reference-transaction", "post-index-change", "push-to-checkout")
# Git finds the file system monitor by its own setting.
SHIM_NAMES = HOOK_NAMES - {*LINKED_WHEN_NEEDED, "fsmonitor-watchman"}

_GATE_CASES = "".join(f"    {event}) {call_of(event).decode()}    ;;\n" for event in GATE_EVENTS)
# The variables have a prefix because the project's hook would inherit any that the caller has exported.
DISPATCH_SCRIPT = f"""\
#!/bin/sh
# Written by guard. Runs its check, and then the project's hook. See which with: git config --get-all core.hooksPath
guard_here=${{0%/*}} guard_name=${{0##*/}} guard_newline='
'
guard_values=$guard_newline$(git config --type=path --get-all core.hooksPath)
while [ "${{guard_values##*"$guard_newline"}}" = "$guard_here" ]; do
    guard_values=${{guard_values%"$guard_newline"*}}
done
guard_folder=${{guard_values##*"$guard_newline"}}
[ -n "$guard_values" ] || guard_folder=$(git rev-parse --git-common-dir)/hooks

for guard_link in {" ".join(LINKED_WHEN_NEEDED)}; do
    if [ -x "$guard_folder/$guard_link" ] && [ ! -e "$guard_here/$guard_link" ]; then
        ln -s {DISPATCH} "$guard_here/$guard_link" 2>/dev/null
    fi
done
# pre-commit and prek run a shim that they have displaced under this other name.
case ${{guard_name%.legacy}} in
{_GATE_CASES}esac
if [ -x "$guard_folder/$guard_name" ]; then exec "$guard_folder/$guard_name" "$@"; fi

case $guard_name in
    push-to-checkout) git update-index -q --refresh; exec git read-tree -u -m HEAD "$1" ;;
    {"|".join(sorted(LFS_HOOK_NAMES))})
        # git-lfs would have installed this hook, but finds a shim in its place.
        command -v git-lfs >/dev/null || exit 0
        if [ -d "$(git rev-parse --git-common-dir)/lfs/objects" ] || git config lfs.storage >/dev/null; then
            exec git lfs "$guard_name" "$@"
        fi ;;
esac
""".encode()


def include_items(git_dir: str, *, beside_other_includes: bool) -> Config:
    """Return the include that puts the dispatcher in force. Its path is absolute, so git ignores it in a container.

    Claude Code makes no worktree of a repository that has a conditional include, so the plain kind is preferred. But
    beside a project's own, it would make that project's `git config include.path FILE` fail.
    """
    path = f"{git_dir}/{DISPATCHER_INCLUDE}"
    if not beside_other_includes:
        return (("include.path", path),)
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", git_dir)
    return (f"includeif.gitdir:{pattern}.path", path), (f"includeif.gitdir:{pattern}/.path", path)


def is_in_dispatcher(path: str) -> bool:
    return posixpath.dirname(path) == DISPATCHER
