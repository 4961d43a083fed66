"""From users' tables to an experiment, its labels and its verdict."""
