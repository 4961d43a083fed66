"""Measuring judges against people's labels."""
