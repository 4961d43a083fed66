"""From labels to estimates and a verdict; the result types; the run folder."""
