"""Short hashes of texts, which are the keys of the label store."""

import hashlib

import polars as pl

KEY_BYTES = 16
_ROWS_AT_ONCE = 20_000


def hashed(texts: pl.Series) -> pl.Series:
    parts = [
        pl.Series([hashlib.sha256(text).digest()[:KEY_BYTES] for text in part.to_series().to_list()], dtype=pl.Binary)
        for part in texts.cast(pl.Binary).to_frame().iter_slices(_ROWS_AT_ONCE)
    ]
    return pl.concat([pl.Series(dtype=pl.Binary), *parts])
