"""What each kind of engine calls its page size, its hits and their ids."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs


@dataclass(frozen=True)
class Preset:
    hits: str | None  # JMESPath, in the answer to one search
    id: str = "id"  # JMESPath, in a hit
    page_sizes: tuple[str, ...] = ()  # the first is set to --k, unless the request uses another
    in_url: bool = False  # the page size and `defaults` are URL parameters even if there is a body
    batch: str | None = None  # the list of searches in a multi-search body
    defaults: Mapping[str, Any] = field(default_factory=dict)  # sent unless the request sets them


PRESETS = {
    "opensearch": Preset("hits.hits", "_id", ("size",)),
    "solr": Preset("response.docs", "id", ("rows",), in_url=True),
    "vespa": Preset("root.children", "not_null(fields.documentid, id)", ("hits", "count")),
    "typesense": Preset(
        "not_null(grouped_hits[].hits[], hits)",
        "id",
        ("per_page", "limit"),
        in_url=True,
        batch="searches",
        defaults={"enable_analytics": False},
    ),
    # Only the details of its scores show that Meilisearch cut a search short.
    "meilisearch": Preset(
        "hits", "id", ("limit", "hitsPerPage"), batch="queries", defaults={"showRankingScoreDetails": True}
    ),
    # A replay must stay out of the team's analytics, and out of any A/B test that would answer with another ranker.
    "algolia": Preset(
        "hits",
        "objectID",
        ("hitsPerPage", "length"),
        batch="requests",
        defaults={"analytics": False, "enableABTest": False, "getRankingInfo": True},
    ),
    "json": Preset(None),
}
ALIASES = {"elasticsearch": "opensearch"}


def complete_request(template: dict[str, Any], dialect: str) -> None:
    """Make the request ask for --k results, with the engine's defaults."""
    preset, params = PRESETS[dialect], template["params"]
    if dialect == "solr":
        params["wt"] = "json"
    elif dialect == "opensearch":
        if template["url"].rstrip("/").endswith("/template"):
            return
        template.setdefault("body", {})
    if not preset.page_sizes:
        return
    body = template.get("body")
    searches = [] if body is None else list(body.get(preset.batch, [body]))
    for place, search in enumerate(searches):
        if dialect == "algolia" and isinstance(search.get("params"), str):  # encoded again once it is filled
            searches[place] = search["params"] = parse_qs(search["params"], keep_blank_values=True)
    targets = [params] if preset.in_url or not searches else searches
    federation = [body["federation"]] if body and isinstance(body.get("federation"), dict) else []
    places = [params, *searches, *federation]

    used = {name for place in places for name in place}
    page_size = next((name for name in preset.page_sizes if name in used), preset.page_sizes[0])
    if dialect == "meilisearch" and "page" in used:
        page_size = "hitsPerPage"
    for place in places:
        place.pop(page_size, None)
    for target in federation or targets:
        target[page_size] = "{{k}}"
    for target in targets:
        target.update({name: value for name, value in preset.defaults.items() if name not in used})
