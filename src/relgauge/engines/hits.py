"""An engine's answer to its hits. An answer that is partial or has no list of hits is a failure, never no results."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jmespath

from relgauge.common.errors import InputError
from relgauge.engines.template import SLOT
from relgauge.tables.formats.records import is_text
from relgauge.tables.shapes import listed

_SHARD_IS_AWAY = "no_shard_available|shard_state|node_(closed|disconnected|not_connected)|rejected|circuit_breaking"
_PATHS = {"opensearch": ("hits.hits", "_id"), "solr": ("response.docs", "id"), "json": (None, "id")}


@dataclass
class Failure(Exception):
    """`busy` passes with time, `flaky` is worth a few tries, `final` would only recur, and `fatal` ends the job."""

    cause: str
    kind: Literal["busy", "flaky", "final", "fatal"]


@dataclass(frozen=True)
class Hit:
    item_id: str
    fields: dict[str, str]  # a list of texts is one JSON text, as in a CSV cell


class HitReader:
    def __init__(self, settings: Mapping[str, Any], dialect: str, file: str) -> None:
        self._dialect = dialect
        hits, identifier = _PATHS[dialect]
        if not (hits := settings.get("hits", hits)):
            raise InputError(f'{file} must say where the answer keeps its hits, as in hits = "data.results"')
        self._hits, self._id = hits, settings.get("id", identifier)
        self._fields: dict[str, str] | None = settings.get("fields")
        paths = [self._hits, self._id]
        for place in map(str, (self._fields or {}).values()):
            paths += [slot["field"] for slot in SLOT.finditer(place)] or [place]
        try:
            self._paths = {path: jmespath.compile(path) for path in paths}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} has a path that is not JMESPath: {str(error).splitlines()[0]}") from None

    def hits(self, answer: Any, k: int, *, with_fields: bool) -> list[Hit]:
        if isinstance(answer, dict):
            _refuse_partial(answer)
        try:
            found = self._paths[self._hits].search(answer)
            if not isinstance(found, list):
                keys = f" Its keys are {listed(answer)}" if isinstance(answer, dict) else ""
                raise Failure(f"the answer has no list of hits at {self._hits!r}.{keys}", "final")
            return [self._hit(hit, with_fields) for hit in found[:k]]
        except jmespath.exceptions.JMESPathError as error:
            raise Failure(str(error), "final") from None

    def _hit(self, hit: Any, with_fields: bool) -> Hit:
        if not isinstance(hit, dict):  # a list of ids
            hit = {self._id: hit}
        document = {**hit.get("_source", {}), **hit.get("fields", {})} if self._dialect == "opensearch" else hit
        hit = document | hit
        identifier = self._paths[self._id].search(hit)
        if isinstance(identifier, list) and len(identifier) == 1:
            identifier = identifier[0]
        if not isinstance(identifier, str | int) or not str(identifier).strip():
            raise Failure(f"a hit has no id at {self._id!r}. Its keys are {listed(hit)}", "final")
        if not with_fields:
            return Hit(str(identifier), {})
        if self._fields is None:
            values = dict(_texts(document))
        else:
            values = {name: self._value(place, hit) for name, place in self._fields.items()}
        return Hit(str(identifier), {name: cell for name, value in values.items() if (cell := _cell(value))})

    def _value(self, place: str, hit: Any) -> Any:
        if place in self._paths:
            return self._paths[place].search(hit)
        cells = {slot[0]: _cell(self._paths[slot["field"]].search(hit)) for slot in SLOT.finditer(place)}
        return SLOT.sub(lambda slot: cells[slot[0]], place) if all(cells.values()) else None


def _texts(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _texts(value, f"{prefix}{name}.")
        elif is_text(value) and not name.startswith("_"):
            yield prefix + name, value


def _cell(value: Any) -> str:
    members = [str(member) for member in (value if isinstance(value, list) else [value]) if member is not None]
    return json.dumps(members, ensure_ascii=False) if len(members) > 1 else "".join(members)


def _refuse_partial(answer: dict[str, Any]) -> None:
    """Engines answer 200 with whatever they found in time, or on the shards that were up."""
    shards, header = (
        part if isinstance(part := answer.get(key), dict) else {} for key in ("_shards", "responseHeader")
    )
    if errors := answer.get("error") or answer.get("errors"):
        raise Failure(f"the answer holds an error: {reason(errors)}", "flaky")
    if answer.get("timed_out") or header.get("partialResults"):
        raise Failure("the engine ran out of time, and its results are partial", "flaky")
    if shards.get("total") == 0:
        raise Failure("the url names no index that exists", "final")
    if shards.get("successful") != shards.get("total"):
        why = f": {reason(shards['failures'])}" if shards.get("failures") else ""
        passing = not why or re.search(_SHARD_IS_AWAY, json.dumps(shards["failures"]))
        cause = f"only {shards.get('successful')} of {shards.get('total')} shards answered{why}"
        raise Failure(cause, "busy" if passing else "flaky")


def reason(error: Any) -> str:
    """The sentence in an error's body, wherever the engine keeps it."""
    if isinstance(error, list) and error:
        return reason(error[0])
    if isinstance(error, dict):
        for key in ("root_cause", "error", "errors", "reason", "msg", "message", "detail"):
            if error.get(key):
                return reason(error[key])
    return error if isinstance(error, str) else json.dumps(error)
