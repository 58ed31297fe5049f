"""Telling people: what is sent, where, and how it gets there."""
