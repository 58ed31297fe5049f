"""Where each released module, or `module:name`, is found today."""

MOVES: dict[str, str] = {
    # Rows are in order of the old name.
}
