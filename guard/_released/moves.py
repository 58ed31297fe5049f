"""Where each released module, or `module:name`, is found today."""

MOVES: dict[str, str] = {
    # Rows are in order of the old name.
    "guard.cli.common:chosen_baselines": "guard._released.cli:chosen_baselines",
    "guard.protection.inspection:baselines_at": "guard.protection.selection:baselines_at",
    "guard.core.writer:action_for": "guard._released.decisions:action_for",
    "guard.core.gate_rules:blocks": "guard._released.decisions:blocks",
    "guard.protection.verdicts:action_under": "guard._released.decisions:action_under",
    "guard.protection.verdicts:noting_reverts": "guard._released.decisions:noting_reverts",
    "guard.protection.verdicts:with_owner_worktrees": "guard._released.decisions:with_owner_worktrees",
    "guard.watcher.reversals:action_on_reversal": "guard._released.decisions:action_on_reversal",
    "guard.protection.stale_config:git_has_reverted_keys": "guard._released.decisions:git_has_reverted_keys",
    "guard.git.repair:is_locked": "guard._released.decisions:is_locked",
    "guard.git.repair:LOCK_PATIENCE_SECONDS": "guard.git.config_lock:LOCK_PATIENCE_SECONDS",
    "guard.git.repair:clear_own_lock": "guard.git.config_lock:clear_own_lock",
    "guard.protection.incidents:Outcome": "guard.protection.revert:Outcome",
    "guard.protection.incidents:carry_out": "guard.protection.revert:carry_out",
    "guard.protection.incidents:keep_contents": "guard.protection.revert:keep_contents",
    "guard.protection.incidents:write_plan": "guard.protection.revert:write_plan",
    "guard.watcher.disarm": "guard.protection.disarm",
    "guard.protection.restore:writers_of": "guard.protection.verdicts:writers_of",
    "guard.workspaces.trash:Ignored": "guard._released.workspaces:Ignored",
    "guard.workspaces.trash:sort_ignored": "guard._released.workspaces:sort_ignored",
    "guard.workspaces.trash:keep_copies": "guard._released.workspaces:keep_copies",
    "guard.workspaces.clone:release_borrowed": "guard._released.workspaces:release_borrowed",
    "guard.alerts.destinations:conceal_destinations": "guard._released.alerts:conceal_destinations",
    "guard.alerts.tables": "guard.alerts.settings_edit",
}
