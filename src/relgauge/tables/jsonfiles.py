"""JSON and JSON Lines."""

import json
import re
from typing import Any

import polars as pl

from relgauge.errors import InputError
from relgauge.tables.parsed import MAX_JSON_DEPTH, Parsed
from relgauge.tables.shapes import Shape
from relgauge.tables.source import Part


def read_json(part: Part, text: str, shape: Shape, streamed: bool) -> Parsed:
    return Parsed(pl.scan_ndjson(part.path if streamed else text.encode(), infer_schema_length=None))
