"""Arms, traffic and segments, aligned into one experiment."""
