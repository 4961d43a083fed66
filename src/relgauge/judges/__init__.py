"""Judges, the pictures they look at and the store of their labels."""
