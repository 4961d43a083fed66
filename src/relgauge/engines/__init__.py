"""Replaying queries against a search engine."""
