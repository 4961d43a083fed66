"""Ranking metrics on arrays. To add one, write a function in `standard.py` and list it in `DEFINITIONS` there."""
