"""What guard keeps: keys, baselines, contents and the journal. docs/internals/store.md gives the formats."""
