"""Which changes to an agent's settings matter, and what undoes them."""

import json

from guard.core.config.agent_parts import UNREADABLE, Part, Parts, decode, encode, is_unreadable, parts_in
from guard.core.config.agent_table import PROJECT_FILES
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding, Risk
from guard.core.model.snapshot import Entry
from guard.core.rules.config_risks import risk_of
from guard.core.rules.file_rules import FileChange
from guard.core.syntax.git_command import canonical_key

_CALLS_GUARD = Risk(
    "guard/agent-hook", "critical", "This changes how the agent calls guard, which only a person may do."
)
_SWITCH = Risk("agent/hooks-off", "critical", "This switches an agent's hooks off.")
PROGRAM = Risk("agent/program", "critical", "An agent runs this program by itself, without asking.")
_HOOK_REMOVED = Risk("agent/hook-removed", "high", "An agent no longer runs this hook of the user's.")
_UNREADABLE = Risk(
    "agent/unreadable", "high", "These settings do not parse, or are too large. Their hooks may be off, or any at all."
)


def parts_of(entry: object, facts: Facts) -> Parts:
    return decode(facts.content(entry)) if isinstance(entry, Entry) else frozenset()


def entry_for(parts: Parts, facts: Facts, scope: str = "") -> Entry | None:
    """Return the entry for a settings file with these parts. One without any is as good as absent."""
    return facts.remember(Entry("agent-settings", "file", scope=scope), encode(parts)) if parts else None


def _effect(part: Part) -> object:
    """Equal for two parts that run the same. A server's tokens and permissions may change."""
    table = json.loads(part.value) if part.kind == "program" else None
    if not isinstance(table, dict):
        return part
    variables = [list(table[key]) for key in ("env", "environment") if isinstance(table.get(key), dict)]
    return part.keys, json.dumps([table.get("command"), table.get("args"), table.get("cwd"), variables])


def _beyond(parts: Parts, others: Parts) -> Parts:
    known = set(map(_effect, others))
    return frozenset(part for part in parts if _effect(part) not in known)


def finding_for(change: FileChange, *, is_users: bool) -> Finding | None:
    """The user's file must keep its hooks. A checkout's may go, as with `git clean`, and may copy another's."""
    old, new = parts_of(change.old, change.facts), parts_of(change.new, change.facts)
    added = _beyond(new, old if is_users else _approved_in_any_checkout(change))
    added -= _harmless_git_settings(new, added)
    if not is_users:
        if not added or change.facts.is_tracked(change.path, change.entry.scope):
            return None
        added = _beyond(added, _once_committed(change))
    lost = [part for part in old - new if is_users and part.kind in ("hook", "file")]
    if is_unreadable(new):
        risk = _UNREADABLE if lost or UNREADABLE in added else None
    elif any(part.calls_guard for part in lost):
        risk = _CALLS_GUARD
    elif any(part.kind == "switch" for part in added):
        risk = _SWITCH
    elif added:
        risk = PROGRAM
    else:
        risk = _HOOK_REMOVED if lost else None
    if risk is None:
        return None
    # What comes to light when a broken file is mended may have been there all along.
    can_revert = not is_unreadable(old | new)
    finding = change.finding(risk)._replace(revertible=can_revert, unsettled=not new or not can_revert)
    # So may what a file held when it left the index.
    if not is_users and change.facts.may_have_left_the_index(change.path, change.entry.scope):
        return finding._replace(revertible=False)
    return finding


def _harmless_git_settings(parts: Parts, added: Parts) -> Parts:
    """Return the `GIT_CONFIG_KEY_n` and their like, unless an added one runs code or switches a check off."""
    settings = frozenset(part for part in parts if part.is_numbered_git_setting)
    values = {part.keys[-1]: str(json.loads(part.value)) for part in settings}
    new_names = {part.keys[-1] for part in added & settings}
    for name, key in values.items():
        value_name = name.replace("_KEY_", "_VALUE_")
        if "_KEY_" in name and new_names & {name, value_name}:
            value = values.get(value_name, "")
            turns_off_a_prompt = key.lower().endswith((".pager", ".editor")) and value in ("", ":", "cat", "true")
            if not turns_off_a_prompt and risk_of(canonical_key(key), (), (value,)).severity == "critical":
                return frozenset()
    return settings


def _once_committed(change: FileChange) -> Parts:
    """Return the parts that are version control's, although a reset or `git rm --cached` has untracked the file."""
    texts = change.facts.committed_texts(change.path, change.entry.scope)
    return frozenset(part for text in texts for part in parts_in(change.path, text)) - {UNREADABLE}


def _approved_in_any_checkout(change: FileChange) -> Parts:
    name = next((name for name in PROJECT_FILES if change.path.endswith(f"/{name}")), change.path)
    entries = (e for path, e in change.approved.entries.items() if e.role == "agent-settings" and path.endswith(name))
    return frozenset(part for entry in entries for part in parts_of(entry, change.facts))


def transplanted(finding: Finding, source: Entry | None, onto: Entry | None, facts: Facts) -> Entry | None:
    """Return `source`, but for the harmless changes that came with the finding, which stay as they are in `onto`."""
    wanted, present = parts_of(source, facts), parts_of(onto, facts)
    places = {part.keys for part in parts_of(finding.new, facts) | present}
    # A tool that switches providers drops `apiKeyHelper` on purpose.
    dropped = {part for part in wanted if part.kind in ("program", "switch") and part.keys not in places}
    if any(part.is_numbered_git_setting for part in parts_of(finding.new, facts) | present):
        dropped = {part for part in dropped if not part.is_numbered_git_setting}  # their count must stay right
    now = {_effect(part): part for part in present}
    parts = frozenset(now.get(_effect(part), part) for part in wanted - dropped)
    return entry_for(parts, facts, (source or onto or Entry("agent-settings", "file")).scope)
