"""Judges against people: the parts of `relgauge validate`."""
