"""Decides which text model grades a pair: the product model for English listings, and the general one for the rest."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from relgauge.judges.protocol import Case, Fields

_PROSE_FIELD = re.compile(r"(?i)(?:^|[\W_])(?:text|body|contents?|passage|abstract|answer|transcript|chunk|paragraph)$")
_NOT_PROSE_FIELD = re.compile(r"(?i)title|name|product|brand|categor|colou?r|desc|alt")
# Between the two ends of each range, both models grade the pair, so that similar items get similar treatment.
_PROSE_CHARACTERS = 120, 200
_TITLE_CHARACTERS = 250, 350
_FOREIGN_LOG_ODDS = 8, 20  # short English titles and misspelt queries often score up to about 8 for some other language
_SAMPLE_CHARACTERS = 200


def product_shares(cases: Sequence[Case]) -> NDArray[np.float32]:
    """For each query of each case, the weight of the product model's grade, from 0 to 1."""
    shares = []
    for case in cases:
        listing = _listing_share(case.fields)
        text = " ".join(value[:_SAMPLE_CHARACTERS] for values in case.fields.values() for value in values[:5])
        for query in case.queries:
            samples = (sample[:_SAMPLE_CHARACTERS] for sample in (query, f"{query} {text}"))
            shares.append(listing and listing * min(map(_english_share, samples)))
    return np.array(shares, np.float32)


def _listing_share(fields: Fields) -> float:
    """0 for a passage or an article. The product model reads too little of those, and was not fitted to them."""
    lengths = {name: sum(map(len, values)) for name, values in fields.items()}
    prose = [size for name, size in lengths.items() if _PROSE_FIELD.search(name) and not _NOT_PROSE_FIELD.search(name)]
    first = next(iter(lengths.values()), 0)
    return min(_falling(max(prose, default=0), _PROSE_CHARACTERS), _falling(first, _TITLE_CHARACTERS))


@lru_cache(4096)
def _english_share(text: str) -> float:
    import py3langid

    scores = dict(py3langid.rank(text.lower()))
    return _falling(max(scores.values()) - scores["en"], _FOREIGN_LOG_ODDS)


def _falling(value: float, ends: tuple[int, int]) -> float:
    return float(np.interp(value, ends, (1, 0)))
