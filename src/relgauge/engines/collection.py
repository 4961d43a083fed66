"""Sends each search of a table to the engine, and builds an arm from the responses."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import polars as pl

from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.progress import Progress
from relgauge.common.result import Result
from relgauge.common.text import tell
from relgauge.engines.engine import Engine
from relgauge.engines.hits import Hit
from relgauge.engines.journal import Journal
from relgauge.engines.replay import Failure, Replay, RequestLimits
from relgauge.engines.template import Row
from relgauge.tables.shapes import quoted

_FAILURES_BEFORE_STOPPING = 20  # beyond those allowed


@dataclass(frozen=True)
class FailedSearch:
    query: str
    market: str | None
    cause: str
    transient: bool = field(repr=False)


@dataclass(frozen=True, repr=False)
class Collection(Result):
    engine: str
    k: int
    searches: int  # distinct requests that were answered
    resumed: int
    no_results: int
    repeated: int  # searches that returned an item twice
    longest: int
    failed: list[FailedSearch]
    out: str
    items: str | None
    notices: list[str]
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
        if self.repeated:
            lists = self.arm.drop("rank").drop_nulls("item_id")
            example = lists.filter(lists.is_duplicated()).row(0, named=True)
            lines.append(
                f"{_searches(self.repeated)} returned an item twice, such as {quoted(example['item_id'])} for "
                f"{quoted(example['query'])}. It counts at its first rank, and its later slots are empty."
            )
        if self.failed:
            lines.append(f"{_causes(self.failed)}\nThey are left out, and `compare` counts them as unmeasured.")
        lines.append(f"Written to {self.out}" + (f", and the items to {self.items}" if self.items else ""))
        return "\n".join(lines)


class Collector:
    """Sends each distinct request once. Answers go to `journal`, which may hold those of an unfinished run."""

    def __init__(self, engine: Engine, searches: pl.DataFrame, job: str, *, with_items: bool, fresh: bool) -> None:
        self._engine, self._searches, self._with_items = engine, searches, with_items
        self._keys = [key for key in ("query", "market") if key in searches.columns]
        self._requests = searches[list(dict.fromkeys([*self._keys, *engine.fields]))].unique(maintain_order=True)
        self.journal = Journal(repr((engine.identity, self._requests.columns, job, with_items)), fresh=fresh)
        self._resumed = 0
        self._failed: list[FailedSearch] = []
        self._first_hits: dict[tuple[str, ...], Hit] = {}

    def run(self, limits: RequestLimits, allowed_failures: int) -> None:
        waiting = [row for row in self._requests.iter_rows(named=True) if tuple(row.values()) not in self.journal.lists]
        if resumed := self._requests.height - len(waiting):
            since = time.strftime("%H:%M", time.localtime(self.journal.oldest))
            tell(f"Resuming with {resumed:,} answers kept since {since}. If the engine has changed since, use --fresh.")
        self._resumed = resumed
        self._replay(waiting, limits, allowed_failures)
        self._failed.sort(key=lambda search: search.query)
        if len(self._failed) == self._requests.height:
            raise self._error(f"{self._engine.host} answered no search. {_causes(self._failed)}")
        if len(self._failed) > allowed_failures:
            raise self._error(
                f"{_causes(self._failed)}\nThe other answers are kept. Run the command again to retry these, or add "
                f"--allow-failures {len(self._failed)} to write the arm without them"
            )

    def _replay(self, rows: Sequence[Row], limits: RequestLimits, allowed: int) -> None:
        replay, failed = Replay(self._engine, limits, with_fields=self._with_items), self._failed
        with closing(Progress("Searching", len(rows), " queries")) as bar, closing(replay.answers(rows)) as answers:
            for done, (row, outcome) in enumerate(answers, 1):
                bar.advance(1)
                if not isinstance(outcome, Failure):
                    self._refuse_shared_ids(row, outcome)
                    self.journal.add(row, outcome)
                    continue
                failed.append(FailedSearch(row["query"], row.get("market"), outcome.cause, outcome.transient))
                hopeless = outcome.affects_all and len(failed) + len(rows) - done > allowed
                if hopeless or len(failed) > allowed + _FAILURES_BEFORE_STOPPING:
                    count = len(self.journal.lists)
                    kept = f"\n{count:,} answers are kept. Run the command again, or raise --allow-failures"
                    raise self._error(f"stopped asking {self._engine.host}. {_causes(failed)}{kept if count else ''}")

    def _refuse_shared_ids(self, row: Row, hits: Sequence[Hit]) -> None:
        # A market, or a column in the URL, may choose the index, and then the same id is the same item.
        scope = tuple(row.get(name, "") for name in ("market", *self._engine.url_fields))
        for hit in (hit for hit in hits if hit.index):
            first = self._first_hits.setdefault((*scope, hit.item_id), Hit(hit.item_id, {}, hit.index, hit.content))
            if first.index != hit.index and first.content != hit.content:
                self.journal.remove()  # a rerun must not resume past the conflict
                raise self._engine.reader.shared_id_error(first, hit)

    def _error(self, message: str) -> InputError:
        return (ServiceUnavailable if all(search.transient for search in self._failed) else InputError)(message)

    def result(self, out: str, items: str | None, notices: list[str]) -> Collection:
        lists = [self.journal.lists.get(row) for row in self._requests.iter_rows()]
        answered = [ids for ids in lists if ids is not None]
        return Collection(
            engine=self._engine.host,
            k=self._engine.k,
            searches=len(answered),
            resumed=self._resumed,
            no_results=answered.count([]),
            repeated=sum(len({*ids}) < len(ids) for ids in answered),
            longest=max(map(len, answered)),
            failed=self._failed,
            out=out,
            items=items,
            notices=notices,
            arm=self._arm(pl.Series(lists, dtype=pl.List(pl.String))),
        )

    def _arm(self, lists: pl.Series) -> pl.DataFrame:
        """A query that was sent for several users has a list for each row, under the same search_id in every arm."""
        searches = self._searches
        keys: list[str] = list(self._keys)
        answered = self._requests.with_columns(__ids__=lists).drop_nulls("__ids__")
        if self._requests[keys].is_duplicated().any():
            keys = [*keys, "search_id"]
            if "search_id" not in searches.columns or searches[keys].is_duplicated().any():
                searches = searches.with_columns(search_id=pl.int_range(1, pl.len() + 1).cast(pl.String))
            answered = searches.join(answered, on=self._requests.columns, maintain_order="left")
        ids = pl.col("__ids__")
        ranked = answered.select(*keys, rank=pl.int_ranges(1, ids.list.len() + 1), item_id=ids)
        return ranked.explode("rank", "item_id", empty_as_null=True)


def _searches(count: int) -> str:
    return f"{count:,} {'search' if count == 1 else 'searches'}"


def _causes(failed: Sequence[FailedSearch]) -> str:
    causes = Counter(search.cause for search in failed).most_common(3)
    examples = {search.cause: search.query for search in reversed(failed)}
    lines = [f"  {count:,}, such as {quoted(examples[cause])}: {cause}" for cause, count in causes]
    return "\n".join([f"{_searches(len(failed))} failed:", *lines])
