"""User Behavior Insights: a record for each request to the engine, among records of clicks and impressions."""

from dataclasses import replace

import polars as pl

from relgauge.tables.parsed import ROW, Parsed
from relgauge.tables.shapes import LOG, Renames, Shape, candidates

_HITS = ("query_response_hit_ids", "query_response_object_ids", "query_response_objects_ids")
_SIGNS = (*_HITS, "action_name", "query_attributes", "client_id")


def reshape(parsed: Parsed, shape: Shape, renames: Renames, name: str) -> Parsed | None:
    rows = parsed.rows
    header = {column.removeprefix("_source.").strip().lower(): column for column in rows.collect_schema()}
    if not ("user_query" in header and "query" in shape.required and any(key.startswith(_SIGNS) for key in header)):
        return None
    if "action_name" in header:  # clicks and impressions repeat their search's query
        rows = rows.filter(pl.col(header["action_name"]).is_null())
    hits = [header[key] for key in _HITS if key in header]
    if "item_id" in shape.required:
        rows = rows.with_columns(pl.when(_is_first_page(header)).then(column).alias(column) for column in hits)
    elif shape is LOG:
        rows = rows.filter(_is_first_page(header))
        if "query_id" in header:  # every request of one search has the same id
            search = pl.struct(header["query_id"], header["user_query"])
            rows = rows.filter(pl.col(header["query_id"]).is_null() | search.is_first_distinct())
    # UBI's `query` is the engine's request, and `query_id` names one search.
    rows = rows.drop(header[key] for key in ("query", "_id") if key in header)
    if "query_id" in header and "search_id" not in header and "search_id" not in renames:
        rows = rows.rename({header["query_id"]: "search_id"})
    if "item_id" in shape.required and (hits or "item_id" not in candidates(header.keys() - {ROW}, shape, renames)):
        rows = rows.with_columns(item_id=pl.coalesce(hits) if hits else pl.lit(None, pl.List(pl.String))).drop(hits)
        return replace(parsed, rows=rows, hits_optional=True)
    return replace(parsed, rows=rows)


def _is_first_page(header: dict[str, str]) -> pl.Expr:
    """False for a later page of a search, and for a request for facets alone."""

    def setting(*keys: str) -> pl.Expr:
        places = [f"{parent}.{key}" for parent in ("query", "query_attributes") for key in keys]
        values = [pl.col(header[place]).cast(pl.String) for place in places if place in header]
        if "query" in header:
            values += [pl.col(header["query"]).cast(pl.String).str.json_path_match(f"$.{key}") for key in keys]
        return pl.coalesce(*values, pl.lit(None, pl.String)).cast(pl.Float64, strict=False)

    page = setting("page", "page_number")
    later = (setting("from", "offset", "start") > 0) | (page > page.min().clip(upper_bound=1))  # from 0, or from 1
    return ~(later | (setting("size") == 0)).fill_null(False)
