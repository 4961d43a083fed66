"""Fills the placeholders in an engine's request. Values are escaped, so that they are never read as syntax."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from relgauge.common.errors import InputError
from relgauge.tables.formats.json_files import parse_json

type Row = Mapping[str, str]
type Escape = Callable[[str], str]
type Keys = tuple[str, ...]  # where a value stands, such as ("body", "query", "match", "title")

# One pass fills both kinds, so that a query such as ${HOME} is never looked up.
SLOT = re.compile(
    r"\{\{\s*(?P<field>[^{}|\"]+?)\s*(?:\|\s*(?P<filter>\w+)\s*)?\}\}|\$\{(?P<variable>[A-Z_][A-Z0-9_]*)\}"
)
OTHER_TOOLS_QUERY = re.compile(r"%SearchText%|#\$query##")  # the Workbench's and Quepid's
# The parameters that are written in an engine's own language.
_EXPRESSIONS = {
    "vespa": ("yql",),
    "typesense": ("filter_by", "sort_by"),
    "meilisearch": ("filter",),
    "algolia": ("filters",),
}


def lucene(text: str) -> str:
    return re.sub(r"""[-+&|!(){}\[\]^"~*?:\\/=]|(?<!\S)(?=(AND|OR|NOT)(?!\S))""", r"\\\g<0>", text)


def _query_string(text: str) -> str:
    return lucene(re.sub("[<>]", " ", text))  # < and > start a range, and cannot be escaped


def _pattern(text: str) -> str:
    return re.sub(r"[^\w\s]", r"\\\g<0>", text)


def _url_part(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")


def _header(text: str) -> str:
    return re.sub(r"[^ -~]+", lambda unfit: quote(unfit[0]), text)


_FILTERS: dict[str, Escape] = {"raw": str, "json": str, "lucene": lucene}


def filled(value: Any, row: Row, dialect: str, keys: Keys = ()) -> Any:
    """A part of the request, with each placeholder filled as its place needs."""
    if isinstance(value, dict):
        return {_text(key, row, "json", keys): filled(part, row, dialect, (*keys, key)) for key, part in value.items()}
    if isinstance(value, list):
        return [filled(part, row, dialect, keys) for part in value]
    if not isinstance(value, str):
        return value
    whole = SLOT.fullmatch(value)
    if whole and keys[0] == "body" and (whole["filter"] == "json" or whole["field"] == "k"):
        return parse_json(row[whole["field"]] or "null", f"the value of {whole[0]}")
    return _text(value, row, dialect, keys)


def _text(template: str, row: Row, dialect: str, keys: Keys) -> str:
    def value(slot: re.Match[str]) -> str:
        if slot["variable"]:
            return os.environ[slot["variable"]].strip()
        if slot["filter"] and slot["filter"] not in _FILTERS:
            raise InputError(f"{slot[0]} has an unknown filter. The filters are {', '.join(_FILTERS)}")
        text = row[slot["field"]]
        if slot["filter"]:
            text = _FILTERS[slot["filter"]](text)
        elif slot["field"] != "k":
            text = _syntax(dialect, keys, template[: slot.start()], slot[0])(text)
        return _url_part(text) if keys == ("url",) else _header(text) if keys[:1] == ("headers",) else text

    return SLOT.sub(value, template)


def _syntax(dialect: str, keys: Keys, before: str, slot: str) -> Escape:
    """The escape for the language that the engine reads at this place."""
    if dialect == "json" or keys[0] not in ("params", "body"):
        return str
    if dialect in _EXPRESSIONS:
        return _in_expression(dialect, before, slot) if keys[-1] in _EXPRESSIONS[dialect] else str
    if dialect == "solr":
        if re.search(r"\{![^}]*$", SLOT.sub("", before)):
            raise InputError(f"{slot} stands inside Solr's {{!...}}. Give it a parameter of its own, and write v=$name")
        return lucene
    parent, key = keys[-2:] if len(keys) > 1 else ("", "")
    if key == "script" or (key in ("source", "inline") and (parent == "body" or "script" in parent)):
        raise InputError(f"{slot} stands inside a script, where it would run. Pass it in the script's params")
    if keys == ("params", "q") or (key == "query" and parent.endswith("query_string")):
        return _query_string
    return _pattern if {"wildcard", "regexp"} & {*keys} else str


def _in_expression(dialect: str, before: str, slot: str) -> Escape:
    """Between quotes, a value's own quotes are escaped. Outside them, only a single word is safe."""
    strings = r"`[^`]*`" if dialect == "typesense" else r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
    opened = re.search("`" if dialect == "typesense" else "[\"']", re.sub(strings, "", SLOT.sub("", before)))
    if opened and opened[0] == "`":
        return lambda text: text.replace("`", " ")  # Typesense has no escape for it
    if opened:
        return lambda text: re.sub(rf"[\\{opened[0]}]", r"\\\g<0>", text)

    def one_word(text: str) -> str:
        if not re.fullmatch(r"[\w.-]+", text):
            raise InputError(f"{slot} stands in a query language with no quotes around it, and is not one word")
        return text

    return one_word
