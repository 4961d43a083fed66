"""Extracts the hits from an engine's response. A partial response, or one with no list of hits, is a failure."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jmespath

from relgauge.common.errors import InputError
from relgauge.engines.failures import SearchError, refuse_partial
from relgauge.engines.presets import PRESETS
from relgauge.engines.template import SLOT
from relgauge.tables.formats.records import is_text
from relgauge.tables.shapes import listed, quoted

_DOCUMENT_KEYS = ("_source", "document", "fields")  # where a hit keeps the document, apart from what the search added
_ABOUT_THE_MATCH = re.compile(r"(?i)highlight(s|ing|ed)?|snippets?|formatted|inner_hits|explanation|matched_?\w+")
_MARKED_WORD = re.compile(r"</(em|mark|hi|b|strong)>")
_VESPA_ID = re.compile(r"(id:[^:]*:[^:]+):(?:[ng]=[^:]*)?:(.+)", re.DOTALL)
_ENVELOPE_KEYS = {"_index", "relevance", "text_match", "highlight", "highlights"}


@dataclass(frozen=True)
class Hit:
    item_id: str
    fields: dict[str, str]  # a list of texts is one JSON text, as in a CSV cell
    index: str | None = None  # if the id is unique only within it
    content: int = 0  # a hash of the document, to detect different documents with the same id


class HitReader:
    def __init__(self, settings: Mapping[str, Any], dialect: str, file: str) -> None:
        self._dialect, self._file, preset = dialect, file, PRESETS[dialect]
        self._hits, self._id = settings.get("hits", preset.hits), settings.get("id", preset.id)
        if not self._hits:
            raise InputError(f'{file} must say where the answer keeps its hits, as in hits = "data.results"')
        self._unwraps_batch = bool(preset.batch) and "hits" not in settings
        self._fields: dict[str, str] | None = settings.get("fields")
        paths = [self._hits, self._id]
        for place in map(str, (self._fields or {}).values()):
            paths += [slot["field"] for slot in SLOT.finditer(place)] or [place]
        try:
            self._paths = {path: jmespath.compile(path) for path in paths}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} has a path that is not JMESPath: {str(error).splitlines()[0]}") from None
        self._parents = [jmespath.compile("@")]  # every object on the way to the hits may say that they are partial
        for dot in re.finditer(r"\.", self._hits):
            with suppress(ValueError):
                self._parents.append(jmespath.compile(self._hits[: dot.start()]))

    def hits(self, answer: Any, k: int, *, with_fields: bool) -> list[Hit]:
        if self._unwraps_batch and isinstance(answer, dict) and isinstance(answer.get("results"), list):
            answer = next(iter(answer["results"]), None)
        try:
            parents = [parent for path in self._parents if isinstance(parent := path.search(answer), dict)]
            for parent in parents:
                refuse_partial(parent)
            found = self._paths[self._hits].search(answer)
            # Vespa leaves `children` out when nothing matches, and lists groups among them.
            if (root := parents[-1] if parents else {}).get("id") == "toplevel":
                documents = [hit for hit in found or () if not (isinstance(hit, dict) and "children" in hit)]
                matches = jmespath.search("fields.totalCount", root)
                found = documents if documents or matches == 0 else None
            if not isinstance(found, list):
                keys = f" Its keys are {listed(answer)}" if isinstance(answer, dict) else ""
                raise SearchError(f"the answer has no list of hits at {self._hits!r}.{keys}")
            return [self._hit(hit, with_fields) for hit in found[:k]]
        except jmespath.exceptions.JMESPathError as error:
            raise SearchError(str(error)) from None

    def _hit(self, hit: Any, with_fields: bool) -> Hit:
        if not isinstance(hit, dict):  # a list of ids
            hit = {self._id: hit}
        parts = [hit[key] for key in _DOCUMENT_KEYS if isinstance(hit.get(key), dict)]
        stored = {name: value for part in parts for name, value in part.items()}
        # In Solr, Meilisearch and Algolia the hit is the document, and such keys are its own.
        passed_on = self._dialect == "json" and stored and _ENVELOPE_KEYS & hit.keys()
        wrapped = passed_on or self._dialect in ("opensearch", "vespa", "typesense")
        document, hit = (stored if wrapped else hit), stored | hit
        identifier, index = self._identity(hit)
        content = hash(json.dumps(document or index, sort_keys=True)) if index else 0
        if not with_fields:
            return Hit(identifier, {}, index, content)
        if self._fields is None:
            values = dict(_texts(document))
        else:
            values = {name: self._value(place, hit) for name, place in self._fields.items()}
        cells = {name: cell for name, value in values.items() if (cell := _cell(value))}
        if self._dialect == "vespa":
            cells = {name: re.sub(r"</?hi>|<sep ?/>", "", cell) for name, cell in cells.items()}
        return Hit(identifier, cells, index, content)

    def _identity(self, hit: dict[str, Any]) -> tuple[str, str | None]:
        """The item's id, and its index if the id is the engine's own, which another index may use too."""
        identifier = self._paths[self._id].search(hit)
        if isinstance(identifier, list) and len(identifier) == 1:
            identifier = identifier[0]
        if not isinstance(identifier, str | int) or not str(identifier).strip():
            raise SearchError(f"a hit has no id at {self._id!r}. Its keys are {listed(hit)}")
        if self._id == PRESETS["vespa"].id:
            if not (parts := _VESPA_ID.fullmatch(str(identifier))):
                raise SearchError('a hit has no documentid. Select it, or name the id, as in id = "fields.sku"')
            return parts[2], parts[1]
        if self._id not in ("_id", "id", "document.id"):
            return str(identifier), None
        index = hit.get("_index") or (hit.get("collection") if "document" in hit else None)
        index = index or (hit["_federation"].get("indexUid") if isinstance(hit.get("_federation"), dict) else None)
        return str(identifier), str(index) if index else None

    def shared_id_error(self, one: Hit, other: Hit) -> InputError:
        index = {"meilisearch": "_federation.indexUid", "typesense": "collection"}.get(self._dialect, "_index")
        both = "documentid" if self._dialect == "vespa" else f"join(':', [{index}, to_string({self._id})])"
        return InputError(
            f"the id {quoted(one.item_id)} names two documents, in {listed([one.index, other.index])}. In "
            f'{self._file}, set `id` to a field that is unique among all of them, or write id = "{both}"'
        )

    def _value(self, place: str, hit: Any) -> Any:
        if place in self._paths:
            return self._paths[place].search(hit)
        cells = {slot[0]: _cell(self._paths[slot["field"]].search(hit)) for slot in SLOT.finditer(place)}
        return SLOT.sub(lambda slot: cells[slot[0]], place) if all(cells.values()) else None


def _texts(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The document's own text. Highlights hold the query's words, and would make any item look relevant."""
    for name, value in document.items():
        # A shop's own `highlights` are plain bullet points.
        marked = isinstance(value, dict) or name.startswith("matched") or _MARKED_WORD.search(str(value))
        if name.startswith(("_", "@search.")) or (_ABOUT_THE_MATCH.fullmatch(name) and marked):
            continue
        if isinstance(value, dict):
            yield from _texts(value, f"{prefix}{name}.")
        elif is_text(value) and name not in ("sddocname", "documentid"):
            yield prefix + name, value


def _cell(value: Any) -> str:
    members = [str(member) for member in (value if isinstance(value, list) else [value]) if member is not None]
    text = json.dumps(members, ensure_ascii=False) if len(members) > 1 else "".join(members)
    return text.encode(errors="replace").decode()  # an API that shortens text may cut an emoji in half
