"""A protected repository with something for every rule to protect, and the judge in this process."""

import json
import os
from unittest import mock

from guard.agents.hook import answer
from guard.agents.judge import Judge
from guard.agents.tool_call import AgentCall
from guard.store.store import Store

FURNISHING = """
printf '#!/bin/sh\\nexit 1\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
git config alias.ci commit; git config alias.quick 'commit -n'; git config alias.twice quick
git config alias.ship '!f() { git push --no-verify "$@"; }; f'
git branch spare; echo more >> file; git stash -q
git worktree add -q -b busy "$TOP/busy"; git worktree add -q "$TOP/idle"; git worktree add -q "$TOP/staged"
(cd "$TOP/busy"; echo work >> file; mkdir new; echo work > new/file)
(cd "$TOP/staged"; echo work >> file; git add file)
git -C "$WT" commit -qn --allow-empty -m ahead; echo mine >> "$WT/file"
git init -q "$TOP/other"; mkdir "$WT/docs"; ln -s "$G/hooks" "$WT/link-to-hooks"
"""


def furnish(lab):
    lab.sh(FURNISHING)
    lab.guard("protect", "--yes", "--mode", "revert")
    return lab


def as_its_user(lab):
    return mock.patch.dict(os.environ, lab.env, clear=True)


def rule_for(lab, command=None, cwd=None, **fields):
    """The rule that refuses the call, or "passes"."""
    with as_its_user(lab):
        call = AgentCall("claude", "before", str(cwd or lab.worktree), command, **fields)
        refusal = Judge(Store(), call, lab.env).refusal()
    return f"{refusal.group}/{refusal.rule}" if refusal else "passes"


def ask(lab, event, command, *, agent="claude", cwd=None, **fields):
    """What the hook of Claude Code or Codex says of a shell call. Empty for nothing."""
    body = {"hook_event_name": event, "session_id": "one", "cwd": str(cwd or lab.worktree), "tool_name": "Bash"}
    with as_its_user(lab):
        said = answer(
            agent, json.dumps({**body, "tool_input": {"command": command}, **fields}).encode(), Store(), lab.env
        )
    assert said.trouble == ""
    specific = json.loads(said.output)["hookSpecificOutput"] if said.output else {}
    return specific.get("permissionDecisionReason") or specific.get("additionalContext") or ""
