"""The tables that relgauge reads, and the names that their columns go by."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from relgauge.common.errors import InputError

# A column's other names, in tiers. A name in an earlier tier wins, and two from one tier are ambiguous.
_QUERY = (
    "query_text search_term search_terms search_query user_query query_string search_keyword search_phrase "
    "search_text queries top_queries",
    "keyword keywords term q question search",
    "query_id qid topic topic_id",
)
_ITEM = (
    "doc_id docno document_id corpus_id product_id product_uid pin_id listing_id object_id article_id result_id "
    "passage_id sku sku_id asin pid",
    "id item doc document product",
)
_ITEM_LISTS = (
    "item_ids doc_ids document_ids product_ids result_ids hit_ids skus ids",
    "results items hits docs ranking",
)
_CATALOGUE_ITEM = (_ITEM[0], "id", "item")  # in a catalogue, `doc` is the item's text and not its id
_RANK = ("position pos doc_position result_position result_rank rank_position", "ranking slot")
_IMAGE = (
    "image_url image_path image_link image_uri image_file img_url",
    "img photo photo_url picture picture_url main_image images image_urls",
    "thumbnail thumbnail_url thumb",
)
_SEARCH = ("request_id list_id serp_id",)
_ARM = (
    "experiment_arm experiment_group ab_group ab_variant test_group search_config snapshot_name",
    "variant bucket ranker system",
    "group",
)
_COUNT = (
    "searches search_count query_count num_searches n_searches total_searches volume search_volume frequency freq "
    "counts cnt n",
    "event_count total_events total_unique_searches unique_searches nb_searches",
    "weight",
)
_LABEL = ("rating grade relevance rel judgment judgement relevance_label human_label median_relevance", "score")
_RATER = ("rater_id annotator annotator_id assessor worker_id user_email labeller labeler",)
_ENVELOPES = re.compile(r"^(_source\.)?(query_attributes\.)?")


@dataclass(frozen=True)
class Shape:
    """The schema of one kind of table: its required and optional columns, each with tiers of other names."""

    name: str
    required: Mapping[str, Sequence[str]]
    optional: Mapping[str, Sequence[str]]
    streams: bool = False  # may be too large for memory

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        return {**self.required, **self.optional}


ARM = Shape(
    "an arm",
    {"query": _QUERY, "item_id": (_ITEM[0], _ITEM_LISTS[0], _ITEM[1], _ITEM_LISTS[1])},
    {
        "rank": _RANK,
        "score": ("relevance_score ranking_score similarity",),
        "distance": (),
        "market": (),
        "search_id": _SEARCH,
        "arm": _ARM,
    },
)
LABELS = Shape(
    "a table of labels",
    {"query": _QUERY, "item_id": _ITEM, "label": _LABEL},
    {"market": (), "rater": _RATER, "image": _IMAGE},
)
PAIRS = Shape("a table of pairs", ARM.required, {"market": ()})
HITS = Shape("a hit", {"item_id": _CATALOGUE_ITEM}, {"rank": _RANK})
ITEMS = Shape("a table of items", {"item_id": _CATALOGUE_ITEM}, {"market": (), "image": _IMAGE}, streams=True)
LOG = Shape("a log", {"query": _QUERY}, {"market": (), "count": _COUNT, "search_id": _SEARCH}, streams=True)
SEGMENTS = Shape("a table of segments", {"query": _QUERY}, {"market": ()})
SAMPLE = Shape("a sample", {"query": _QUERY, "weight": ("sampling_weight",)}, {"stratum": ("strata",), "market": ()})
QUERIES = Shape("a table of queries", {"id": (_QUERY[2],), "text": ("query " + _QUERY[0], _QUERY[1], "title")}, {})
REQUESTS = Shape("a table of queries", {"query": (*_QUERY[:2], "text")}, {"market": (), "search_id": _SEARCH})

_OURS = sorted({name for shape in (ARM, LABELS, LOG, SAMPLE, QUERIES) for name in shape.columns})

Renames = Mapping[str, Sequence[str]]
"""Our name for a column, to the user's names for it in any of their tables. An empty name means "there is none"."""


def parse_renames(columns: Sequence[str] | Mapping[str, str] | None) -> Renames:
    if isinstance(columns, Mapping):
        columns = [f"{ours}={theirs}" for ours, theirs in columns.items()]
    renames: dict[str, list[str]] = {}
    for text in [columns] if isinstance(columns, str) else columns or ():
        for entry in re.split(r",(?=\s*\w+=)", text):
            ours, equals, theirs = (piece.strip() for piece in entry.partition("="))
            if not equals or ours not in _OURS:
                raise InputError(f"--columns takes OURS=YOURS, not {entry!r}. OURS is one of {', '.join(_OURS)}")
            renames.setdefault(ours, []).extend(theirs.split(",") if ours == "text" else [theirs])
    return renames


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation, so that `Doc ID`, `doc_id` and `docId` are equal."""
    return re.sub(r"[\W_]", "", _ENVELOPES.sub("", name).casefold())


def candidates(header: Iterable[str], shape: Shape, renames: Renames) -> dict[str, list[str]]:
    """For each of our columns that the header has, the best names for it."""
    spelled = {name: plain(name) for name in header}
    found: dict[str, list[str]] = {}
    for ours in shape.columns:
        asked = renames.get(ours, ())
        exact = [name for name in spelled if name and name in asked] if asked else []
        loose = [name for name, key in spelled.items() if key and key in map(plain, asked)] if asked else []
        if exact or loose:
            found[ours] = exact or loose
    for ours, tiers in shape.columns.items():
        if ours in found or "" in renames.get(ours, ()):
            continue
        taken = {name for names in found.values() for name in names}
        for tier in (ours, *tiers):
            keys = tier.replace("_", "").split()
            if names := [name for name, key in spelled.items() if key in keys and name not in taken]:
                found[ours] = names
                break
    return found


def match(header: Sequence[str], shape: Shape, renames: Renames, table: str) -> dict[str, str]:
    """Our name to the table's name, for each column of the shape that the table has."""
    found = candidates(header, shape, renames)
    for ours in shape.columns:
        names = found.get(ours, [])
        if len(names) > 1:
            raise InputError(f"{table}: {listed(names)} could each be {ours}. Choose with --columns {ours}={names[0]}")
        if not names and ours in shape.required:
            raise InputError(
                f"{table} has no {ours} column. {shape.name.capitalize()} needs {', '.join(shape.required)}; found "
                f"{listed(header) or 'no columns'}. Name yours with --columns {ours}=NAME, or add a header row"
            )
        # One option serves all of a command's tables, so a name that this one lacks is an error only if it is a typo.
        for theirs in () if names else renames.get(ours, ()):
            if theirs and (close := difflib.get_close_matches(theirs, header, 1, 0.8)):
                raise InputError(f"{table} has no column {theirs!r} for --columns {ours}. Did you mean {close[0]!r}?")
    return {ours: found[ours][0] for ours in shape.columns if ours in found}


def listed(names: Iterable[object], most: int = 20) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")
