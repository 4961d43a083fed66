"""Replaying queries against a search engine, to get an arm."""
