"""Detects failed searches. Engines return status 200 with partial results after a time-out or a node's failure."""

import json
import re
from collections.abc import Mapping
from typing import Any

from relgauge.common.http import TransientError

_SHARD_IS_AWAY = "no_shard_available|shard_state|node_(closed|disconnected|not_connected)|rejected|circuit_breaking"
# OpenSearch and its asynchronous search, Typesense, Algolia, and what teams' own APIs say.
_CUT_SHORT = ("timed_out", "is_partial", "search_cutoff", "timeoutHits", "timedOut", "partial", "degraded")


class SearchError(Exception):
    """This search failed, and would fail again."""


def refuse_partial(answer: Mapping[str, Any]) -> None:
    """Check for every engine's signs of a partial response, since a team's own API often passes them through."""
    shards, clusters, header = (_part(answer, key) for key in ("_shards", "_clusters", "responseHeader"))
    if errors := answer.get("error") or answer.get("errors") or answer.get("remoteErrors"):
        refused = answer.get("code") in (400, 401, 403, 404, 422)  # a multi-search gives each search its status
        raise (SearchError if refused else TransientError)(f"the answer holds an error: {error_message(errors)}")
    if (
        any(answer.get(key) is True for key in _CUT_SHORT)
        or header.get("partialResults")
        or _part(answer, "exhaustive").get("rulesMatch") is False
        or any("skipped" in _part(hit, "_rankingScoreDetails") for hit in _members(answer, "hits"))
    ):
        raise TransientError("the engine ran out of time, and its results are partial")
    # Vespa's match-phase limit is part of the rank profile, so it is intended and not a failure.
    coverage = _part(answer, "coverage")
    degraded = [cause for cause, applies in _part(coverage, "degraded").items() if applies]
    if {*degraded} - {"match-phase"} or (coverage.get("full") is False and not degraded):
        raise TransientError(f"the results are partial: coverage is degraded ({', '.join(degraded) or 'not full'})")
    if shards.get("total") == 0 and not clusters:
        raise SearchError("the url names no index that exists")
    if shards.get("successful") != shards.get("total") or shards.get("failed"):
        failures = shards.get("failures")
        cause = f"only {shards.get('successful')} of {shards.get('total')} shards answered"
        restarting = not failures or re.search(_SHARD_IS_AWAY, json.dumps(failures))
        raise TransientError(f"{cause}: {error_message(failures)}" if failures else cause, busy=bool(restarting))
    if clusters.get("successful") != clusters.get("total") or clusters.get("partial"):
        raise TransientError(f"only {clusters.get('successful')} of {clusters.get('total')} clusters answered in full")


def _part(parent: Any, key: str) -> Mapping[str, Any]:
    return part if isinstance(parent, dict) and isinstance(part := parent.get(key), dict) else {}


def _members(parent: Mapping[str, Any], key: str) -> list[Any]:
    return members if isinstance(members := parent.get(key), list) else []


def error_message(error: Any) -> str:
    """The sentence in an error's body, wherever the engine keeps it."""
    if isinstance(error, list) and error:
        return error_message(error[0])
    if isinstance(error, dict):
        for key in ("root_cause", "root", "error", "errors", "reason", "msg", "message", "detail"):
            if error.get(key):
                return error_message(error[key])
    return error if isinstance(error, str) else json.dumps(error)
