"""What a hook manager may do to the gate without an alarm."""

import posixpath
from collections.abc import Callable, Mapping

from guard.core.gate_text import GATE_EVENTS, has_call, own_hook, without_call
from guard.core.hooks import HOOK_NAMES, manager_of, renamed_shim
from guard.core.snapshot import Entry

# These write their shims again unasked: lefthook in mid-commit, husky at each `npm install`.
REWRITING_MANAGERS = ("lefthook", "husky")
# These run `HOOK.legacy` before their own hooks, and leave it alone.
LEGACY_MANAGERS = ("pre-commit", "prek")

ShimText = Callable[[Entry | None], bytes]


def is_managers_rewrite(path: str, new: Entry | None, approved: Mapping[str, Entry], text_of: ShimText) -> bool:
    """Whether a file is an approved shim of such a manager, with or without the gate's line.

    The watcher and `guard restore` put a lost line back, and `status` tells that it is missing.
    """
    folder, name = posixpath.split(path)
    event, text, old_text = name.removesuffix(".old"), text_of(new), text_of(approved.get(path))
    if name != event:
        # Lefthook moves a foreign hook here, where nothing runs it.
        return event in GATE_EVENTS and text == own_hook(event) and path not in approved
    shim = without_call(text, name) if name in GATE_EVENTS else text
    if new is None or not new.runnable or manager_of(shim) not in REWRITING_MANAGERS:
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
