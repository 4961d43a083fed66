"""Replay queries against a search engine, and write what it returns as an arm."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import polars as pl

from relgauge.common import options
from relgauge.common.errors import InputError
from relgauge.common.progress import Progress
from relgauge.common.result import Result
from relgauge.common.text import tell
from relgauge.engines.catalogue import catalogue, collected_before
from relgauge.engines.engine import Engine, EngineFile
from relgauge.engines.hits import Failure
from relgauge.engines.journal import Journal
from relgauge.engines.replay import Pace, Replay
from relgauge.engines.template import Row
from relgauge.experiment.alignment import query_keys
from relgauge.tables.queries import read_requests
from relgauge.tables.shapes import quoted
from relgauge.tables.source import Source
from relgauge.tables.write import check_writable, refuse_replacing, write_table

_FAILURES_BEFORE_STOPPING = 20  # beyond those allowed


@dataclass(frozen=True)
class Failed:
    query: str
    market: str | None
    cause: str


@dataclass(frozen=True, repr=False)
class Collection(Result):
    engine: str
    k: int
    searches: int  # distinct requests that were answered
    resumed: int
    no_results: int
    longest: int
    failed: list[Failed]
    out: str
    items: str | None
    arm: pl.DataFrame = field(repr=False)

    def summary(self) -> str:
        resumed = f" ({self.resumed:,} from an unfinished run)" if self.resumed else ""
        lines = [f"{self.engine} answered {self.searches:,} searches{resumed}; {self.no_results:,} had no results."]
        if not self.longest:
            lines.append("No search found anything: check the request's field names, and the path to the hits.")
        elif self.longest < self.k:
            lines.append(
                f"No list is longer than {self.longest}, though --k is {self.k}: does the request ask for more?"
            )
        if self.failed:
            lines.append(f"{_failures(self.failed)}\nThey are left out, and `compare` counts them as unmeasured.")
        lines.append(f"Written to {self.out}" + (f", and the items to {self.items}" if self.items else ""))
        return "\n".join(lines)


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
    columns: Annotated[Sequence[str], "your names for columns, as ours=yours"] = (),
) -> Collection:
    """Send each query to the engine. A failed request is never an empty result, and a rerun resumes."""
    if not (rate > 0 and timeout > 0 and patience >= 0):
        raise InputError("--rate and --timeout take a number above 0, and --patience one of 0 or more")
    pace = Pace(options.whole(concurrency, "--concurrency", 1, 256), rate, timeout, patience)
    allowed = options.whole(allow_failures, "--allow-failures", 0)
    arm_path, items_path = Path(out).expanduser(), Path(items).expanduser() if items else None
    for target in (out, items) if items else (out,):
        check_writable(target)
    refuse_replacing(arm_path, queries, engine, items_path)
    if items_path:
        collected_before(items_path)

    server = Engine(engine, options.whole(k, "--k", 1, 10_000))
    searches = read_requests(queries, server.fields, columns=columns)
    keys = query_keys(searches)
    varying = list(dict.fromkeys([*keys, *server.fields]))
    requests = searches[varying].unique(maintain_order=True)
    journal = Journal(repr((server.identity, varying, arm_path.resolve(), bool(items))), fresh=fresh)
    waiting = [row for row in requests.iter_rows(named=True) if tuple(row.values()) not in journal.lists]
    if resumed := requests.height - len(waiting):
        since = time.strftime("%H:%M", time.localtime(journal.oldest))
        tell(f"Resuming with {resumed:,} answers kept since {since}. If the engine has changed since, use --fresh.")

    failed = _replay(Replay(server, pace, with_fields=bool(items)), waiting, journal, allowed, server.host)
    if len(failed) == requests.height:
        raise InputError(f"{server.host} answered no search. {_failures(failed)}")
    if len(failed) > allowed:
        raise InputError(
            f"{_failures(failed)}\nThe other answers are kept. Run the command again to retry these, or add "
            f"--allow-failures {len(failed)} to write the arm without them"
        )

    lists = pl.Series([journal.lists.get(row) for row in requests.iter_rows()], dtype=pl.List(pl.String))
    answered = requests.with_columns(__ids__=lists).drop_nulls("__ids__")
    arm = _arm(searches, answered, keys, personalised=requests[keys].is_duplicated().any())
    if items_path:
        write_table(catalogue(journal.items, collected_before(items_path), by_market="market" in keys), items_path)
    write_table(arm, arm_path)
    journal.remove()
    lengths = lists.list.len().drop_nulls().to_list()
    return Collection(
        engine=server.host,
        k=k,
        searches=len(lengths),
        resumed=resumed,
        no_results=lengths.count(0),
        longest=max(lengths),
        failed=failed,
        out=str(out),
        items=str(items) if items else None,
        arm=arm,
    )


def _replay(replay: Replay, rows: Sequence[Row], journal: Journal, allowed: int, host: str) -> list[Failed]:
    failed: list[Failed] = []
    with closing(Progress("Searching", len(rows), " queries")) as progress, closing(replay.answers(rows)) as answers:
        for done, (row, outcome) in enumerate(answers, 1):
            progress.advance(1)
            if not isinstance(outcome, Failure):
                journal.add(row, outcome)
                continue
            failed.append(Failed(row["query"], row.get("market"), outcome.cause))
            hopeless = outcome.kind == "fatal" and len(failed) + len(rows) - done > allowed
            if hopeless or len(failed) > allowed + _FAILURES_BEFORE_STOPPING:
                kept = f"\n{len(journal.lists):,} answers are kept. Run the command again, or raise --allow-failures"
                raise InputError(f"stopped asking {host}. {_failures(failed)}{kept if journal.lists else ''}")
    return sorted(failed, key=lambda failure: failure.query)


def _failures(failed: Sequence[Failed]) -> str:
    causes = Counter(failure.cause for failure in failed).most_common(3)
    examples = {failure.cause: failure.query for failure in reversed(failed)}
    lines = [f"  {count:,}, such as {quoted(examples[cause])}: {cause}" for cause, count in causes]
    return "\n".join([f"{len(failed):,} {'search' if len(failed) == 1 else 'searches'} failed:", *lines])


def _arm(searches: pl.DataFrame, answered: pl.DataFrame, keys: list[str], *, personalised: bool) -> pl.DataFrame:
    """A query that was sent for several users has a list for each row, under the same search_id in every arm."""
    if personalised:
        if "search_id" not in searches.columns or searches[[*keys, "search_id"]].is_duplicated().any():
            searches = searches.with_columns(search_id=pl.int_range(1, pl.len() + 1).cast(pl.String))
        answered = searches.join(answered, on=answered.columns[:-1], maintain_order="left")
        keys = [*keys, "search_id"]
    ids = pl.col("__ids__")
    lists = answered.select(*keys, rank=pl.int_ranges(1, ids.list.len() + 1), item_id=ids)
    return lists.explode("rank", "item_id", empty_as_null=True)
