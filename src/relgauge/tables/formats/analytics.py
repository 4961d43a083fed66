"""Reports from analytics tools and hosted search engines, which list placeholders among the queries."""

import polars as pl

from relgauge.common.text import notice
from relgauge.tables.shapes import listed

# Without its brackets, each of these could be a real search.
_IN_BRACKETS = (
    "not set|not provided|not available|data not available|other|others|none|null|blank|unknown|undefined|unspecified"
    "|low traffic|(empty|blank|no)( (search|query|string|keyword|term|search term|value))?"
    "|nicht festgelegt|sonstiges?|andere|leer|non défini|autres?|vide|sin (definir|establecer)|no establecido|otros?"
    "|não definido|outros?|non impostato|altro|niet ingesteld|overig|не задано|другое|未設定|未设置|その他|其他"
)
_PLACEHOLDER = (
    rf"(?i)^([(<\[]|__|::)({_IN_BRACKETS.replace(' ', '[ _-]')})([)>\]]|__|::)$"
    r"|^\*(:\*)?$|^(search )?keyword not defined$|^other search terms$"  # match-all queries; Matomo; Google Ads
)


def without_placeholders(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Leave out rows such as "(not set)", and say how much of the `count` column, or of the rows, they had."""
    is_placeholder = frame["query"].str.contains(_PLACEHOLDER).fill_null(False)
    if not is_placeholder.any():
        return frame
    counts = frame["count"] if frame.schema.get("count") == pl.Float64 else pl.repeat(1, frame.height, eager=True)
    searches, total = float(counts.filter(is_placeholder).sum()), float(counts.sum())
    names = listed(frame["query"].filter(is_placeholder).unique().sort(), 5)
    unit = "searches" if "count" in frame.columns else "rows"
    notice(
        f"{name}: left out {names} as placeholders, not queries. They had {searches:,.0f} of {total:,.0f} {unit} "
        f"({searches / (total or 1):.1%})."
    )
    return frame.filter(~is_placeholder)
