"""What guard keeps: keys, baselines, contents and the journal. docs/store.md gives the formats."""
