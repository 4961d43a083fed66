"""People's labels for a random sample of a run's pairs, and the corrected verdict."""
