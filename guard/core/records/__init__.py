"""The shape of what guard stores: envelopes, journal entries and settings."""
