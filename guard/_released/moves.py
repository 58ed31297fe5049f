"""Where each released module, or `module:name`, is found today."""

MOVES: dict[str, str] = {
    # Rows are in order of the old name.
    "guard.cli.common:chosen_baselines": "guard._released.cli:chosen_baselines",
    "guard.protection.inspection:baselines_at": "guard.protection.selection:baselines_at",
}
