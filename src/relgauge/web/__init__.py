"""The labelling page and the explorer."""
