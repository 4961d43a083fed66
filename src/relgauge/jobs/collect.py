"""Replay queries against a search engine, and write what it returns as an arm."""

from pathlib import Path
from typing import Annotated

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.text import collected_notices
from relgauge.engines.catalogue import catalogue, collected_before
from relgauge.engines.collection import Collection, Collector
from relgauge.engines.engine import Engine, EngineFile
from relgauge.engines.replay import RequestLimits
from relgauge.jobs import options as opt
from relgauge.tables.output import claim_output
from relgauge.tables.queries import read_requests
from relgauge.tables.source import Source


def collect(
    queries: Annotated[Source, "a sample, or any table with a query column"],
    *,
    engine: Annotated[EngineFile, "a TOML file with the engine's url and request"],
    out: Annotated[str | Path, "the arm to write: query, rank, item_id"],
    items: Annotated[str | Path | None, "a catalogue to write from the hits; give the same one for each arm"] = None,
    k: Annotated[int, "how many results to ask for"] = 25,
    concurrency: Annotated[int, "the most requests in flight"] = 4,
    rate: Annotated[float, "the most requests a second"] = 50,
    timeout: Annotated[float, "the seconds to wait for one answer"] = 30,
    patience: Annotated[float, "the seconds to keep trying an engine that is down or overloaded"] = 120,
    allow_failures: Annotated[int, "write the arm even if this many searches failed, without them"] = 0,
    fresh: Annotated[bool, "ignore the answers of an unfinished run"] = False,
    columns: opt.Columns = (),
) -> Collection:
    """Send each query to the engine. A failed request is never an empty result, and a rerun resumes."""
    if not (rate > 0 and timeout > 0 and patience >= 0):
        raise InputError("--rate and --timeout take a number above 0, and --patience one of 0 or more")
    limits = RequestLimits(options.whole(concurrency, "--concurrency", 1, 256), rate, timeout, patience)
    allowed_failures = options.whole(allow_failures, "--allow-failures", 0)
    arm_file = claim_output(out, "collect", queries, engine, items, columns=["query", "rank", "item_id"])
    items_file = claim_output(items, "collect", queries, engine, columns=["item_id", "collected_at"]) if items else None
    if items_file:
        collected_before(items_file.path)

    with collected_notices() as notices:
        server = Engine(engine, options.whole(k, "--k", 1, 10_000))
        searches = read_requests(queries, server.fields, columns=columns)
    collector = Collector(server, searches, str(arm_file.path.resolve()), with_items=bool(items), fresh=fresh)
    collector.run(limits, allowed_failures)
    result = collector.result(str(out), str(items) if items else None, notices)

    if items_file:
        earlier = collected_before(items_file.path)  # read again, since the other arm's run may have added to it
        items_file.write_table(catalogue(collector.journal.items, earlier, by_market="market" in searches.columns))
    arm_file.write_table(result.arm)
    collector.journal.remove()
    return result
