"""Choosing the pairs to label, and getting their labels."""
