"""Errors, options, atomic files, progress, number formats and the base class of results."""
