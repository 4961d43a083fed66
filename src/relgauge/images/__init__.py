"""Fetching, decoding and caching items' images."""
