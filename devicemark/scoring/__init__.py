"""Verdicts: one file a test, each a pure function of an item and an answer."""
