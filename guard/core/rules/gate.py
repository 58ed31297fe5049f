"""The texts that call the gate, and what a hook manager may do to them without an alarm."""

import posixpath
import re
from collections.abc import Callable, Mapping

from guard.core.model.snapshot import Entry
from guard.core.rules.hooks import HOOK_NAMES, is_simple_git_hook, manager_of, renamed_shim
from guard.core.syntax.keys import Config, Item, is_dispatcher_include

GATE_SCRIPT = "guard-gate"
# Where a config hook leaves its result for the hook file that git runs next.
VERDICT_FILE = "guard-verdict"
# Hooks that cannot take a line of shell are moved here. It is as deep as `hooks`, so relative links hold.
CHAINED_HOOKS = "hooks.chained"
# `git commit --no-verify` skips pre-commit and commit-msg, but not prepare-commit-msg. `git am` runs neither.
GATE_EVENTS = ("prepare-commit-msg", "pre-push", "pre-applypatch")
# The gate has refused and said why. Any other failure is Python's, or a missing guard's.
REFUSED_STATUS = 70
FIRST_GIT_WITH_CONFIG_HOOKS = (2, 54)

_COMMON_DIR = "$(git rev-parse --git-common-dir)"
_SHELL_SHEBANG = rb"#![ \t]*(?:\S*/env[ \t]+)?\S*\b(?:ba|da|k|z)?sh(?:[ \t]+-[a-zA-Z]+)*[ \t]*\n"
_OWN_HEAD = b"#!/bin/sh\n# Written by guard; `guard unprotect` removes it. Your own commands can go at the end.\n"
LFS_UPLOAD = f"""\
# git-lfs installs no hook where one stands, and a push would then upload none of its objects.
if [ -d "{_COMMON_DIR}/lfs/objects" ] || git config lfs.storage >/dev/null; then
    if command -v git-lfs >/dev/null; then
        refs=$(cat)
        printf '%s\\n' "$refs" | git lfs pre-push "$@" || exit
        exec <<END
$refs
END
    fi
fi
""".encode()
# In a hook file, the input of pre-push is left for what follows. A config hook gets a copy of its own.
_WITHOUT_INPUT = " </dev/null"
_MISSING = "guard: the gate is missing. Run: guard restore (an agent should stop, and ask the user)"


def _command(event: str) -> str:
    # A repository that only borrows these hooks has no guard-id.
    return (
        f'g="{_COMMON_DIR}"; [ -f "$g/{GATE_SCRIPT}" ] || {{ [ -f "$g/guard-id" ] || exit 0; echo "{_MISSING}" >&2; '
        f'exit 1; }}; exec /bin/sh "$g/{GATE_SCRIPT}" {event} "$PPID"'
    )


def call_of(event: str) -> bytes:
    return f"({_command(event)}{_WITHOUT_INPUT}) || exit 1 # added by guard\n".encode()


def config_items() -> Config:
    """Return the gate's config hooks. Git does not tell one its event, so each event has its own."""
    pairs = (((f"hook.guard-{e}.event", e), (f"hook.guard-{e}.command", _command(e))) for e in GATE_EVENTS)
    return tuple(item for pair in pairs for item in pair)


def can_be_called_twice(script: bytes) -> bool:
    """Whether a gate script repeats its verdict. A release's would check twice, so it stays in its one place."""
    return VERDICT_FILE.encode() in script


def is_gates_item(item: Item) -> bool:
    """Whether guard wrote this key for the gate. Earlier releases also wrote the redirection into config."""
    key, value = item
    return (key, (value or "").removesuffix(_WITHOUT_INPUT)) in config_items() or is_dispatcher_include(key, value)


def own_hook(event: str) -> bytes:
    """Return guard's hook file for an event that had none."""
    return _OWN_HEAD + call_of(event) + (LFS_UPLOAD if event == "pre-push" else b"")


def forwarding_script(scope: str) -> bytes:
    """Stands for the gate's script in a submodule's git directory."""
    above = "/.." * scope.count("/")
    head = "#!/bin/sh\n# Written by guard. A submodule is checked with its superproject.\n"
    return f'{head}g="${{0%/*}}{above}/{GATE_SCRIPT}"; [ ! -f "$g" ] || exec /bin/sh "$g" "$@"\n'.encode()


def chaining_hook(event: str) -> bytes:
    """Return guard's hook file for an event whose hook was moved aside."""
    # Another hook may be a link to this one, and must then keep its own name.
    run = (
        f'name={event}; [ ! -L "$0" ] || name=${{0##*/}}; hook="${{0%/*}}/../{CHAINED_HOOKS}/$name"\n'
        'if [ -x "$hook" ]; then exec "$hook" "$@"; fi\n'
    )
    head = f"#!/bin/sh\n# Written by guard. The hook that stood here is in {CHAINED_HOOKS}, until `guard unprotect`.\n"
    return head.encode() + call_of(event) + run.encode()


def with_call(text: bytes, event: str) -> bytes | None:
    """Return a shell script with the gate as its first command, or None if it is no shell script."""
    shebang = re.match(_SHELL_SHEBANG, text)
    # Some programs start as a shell script only to hand the rest of the file to their own interpreter.
    if shebang is None or re.search(rb"""\n[^\n]*\bexec\b[^\n]*["' ]\$\{?0\}?["' ]""", text[:1024]):
        return None
    return text[: shebang.end()] + call_of(event) + text[shebang.end() :]


def has_call(text: bytes, event: str) -> bool:
    return b"\n" + call_of(event) in text


def without_call(text: bytes, event: str) -> bytes:
    """Return a hook without the gate's line. Empty if the whole file is guard's."""
    if text.startswith(own_hook(event)):
        added = text.removeprefix(own_hook(event))
        return added and b"#!/bin/sh\n" + added
    return b"" if text == chaining_hook(event) else text.replace(b"\n" + call_of(event), b"\n")


# These write their shims again unasked: lefthook in mid-commit, husky at each `npm install`.
REWRITING_MANAGERS = ("lefthook", "husky")
# These run `HOOK.legacy` before their own hooks, and leave it alone.
LEGACY_MANAGERS = ("pre-commit", "prek")

ShimText = Callable[[Entry | None], bytes]


def is_rewritten_unasked(text: bytes) -> bool:
    return manager_of(text) in REWRITING_MANAGERS or is_simple_git_hook(text)


def is_managers_rewrite(path: str, new: Entry | None, approved: Mapping[str, Entry], text_of: ShimText) -> bool:
    """Whether a file is an approved shim of such a manager, with or without the gate's line.

    The watcher and `guard restore` put a lost line back, and `status` tells that it is missing.
    """
    folder, name = posixpath.split(path)
    event, text, old_text = name.removesuffix(".old"), text_of(new), text_of(approved.get(path))
    if name != event:
        # Lefthook moves a foreign hook here, where nothing runs it.
        return event in GATE_EVENTS and text == own_hook(event) and path not in approved
    if new is None:
        # simple-git-hooks deletes each hook that it has no command for.
        others = (approved.get(f"{folder}/{other}") for other in HOOK_NAMES)
        was_guards = name in GATE_EVENTS and old_text == own_hook(name)
        return was_guards and any(is_simple_git_hook(text_of(entry)) for entry in others)
    shim = without_call(text, name) if name in GATE_EVENTS else text
    if not new.runnable or not is_rewritten_unasked(shim):
        return False
    if path in approved and not (name in GATE_EVENTS and has_call(old_text + text, name)):
        return False
    if path in approved and old_text != own_hook(name):
        return approved[path].runnable and without_call(old_text, name) == shim
    siblings = ((other, approved.get(f"{folder}/{other}")) for other in HOOK_NAMES)
    return any(
        entry and entry.runnable and renamed_shim(without_call(text_of(entry), other), name) == shim
        for other, entry in siblings
    )
