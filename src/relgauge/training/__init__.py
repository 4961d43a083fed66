"""Fitting a judge to people's labels."""
