"""The explorer's views of one run. A view is the part of a link after the #, as a dictionary."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlencode

import numpy as np
import polars as pl

from relgauge.auditing.answers import (
    Answer,
    AnswerFiles,
    AnswerLog,
    answers_table,
    current_answers,
    grade_of,
    with_pair_ids,
)
from relgauge.common.errors import InputError
from relgauge.report import overview
from relgauge.report.costly_items import CostlyItem, costly_items
from relgauge.report.lists import ListReader, item_rows, of_pairs
from relgauge.report.pages import TONES, sentence, stored_chart
from relgauge.web import query_search
from relgauge.web.explored_run import ExploredRun
from relgauge.web.guideline import scale_levels
from relgauge.web.query_search import MARKS, OUTCOMES, SORTS, SORTS_BY_CHANGE, QueryIndex
from relgauge.web.server import render

View = Mapping[str, str]

PAGE_SIZE = 100
_DEEPEST = 1000
_DISPUTED = 1.25  # in grades: more than one level of 1-5, or one level of a shorter scale
_TONES = {"gained": "good", "same": "plain", "undecided": "warn", "lost": "bad"}
_RATER = "explorer"
_CHOICES = ("treatment", "arm", "against", "metric")  # the keys of a view that choose what is compared


class Explorer:
    """Each method that takes a view returns one part of the page, as HTML."""

    def __init__(self, run: ExploredRun, words: pl.Series, name: str, treatments: Sequence[str]) -> None:
        self.run, self._name, self._treatments = run, name, treatments
        self._index = QueryIndex(run.arms, words)
        self._overrides = AnswerFiles.of_overrides(run.folder)
        self._people = lru_cache(1)(lambda version: run.people())
        self._table = lru_cache(8)(self._build_table)

    def header(self, view: View) -> str:
        return self._render("header", view, name=self._name, treatments=self._treatments)

    def filters(self, view: View) -> str:
        table, is_paired = self._marked_table(view), len(self._arms(view)) == 2
        kinds = (OUTCOMES if is_paired else {}) | MARKS
        counts = table.select(**{key: condition.sum() for key, (_, condition) in kinds.items()}).row(0, named=True)
        shows = {
            key: name for key, (name, _) in kinds.items() if counts[key] or key in (view.get("show"), "overridden")
        }
        sorts = {key: name for key, (name, _) in self._sorts(view).items()}
        return self._render("filters", view, shows=shows, sorts=sorts, segments=self._index.segments)

    def queries(self, view: View) -> str:
        sorts = self._sorts(view)
        sort = view["sort"] if view.get("sort") in sorts else next(iter(sorts))
        found = self._index.search(self._marked_table(view), view, sort)
        pages = max(-(-found.height // PAGE_SIZE), 1)
        page = min(max(_number(view.get("page")) or 1, 1), pages)
        rows = found.slice((page - 1) * PAGE_SIZE, PAGE_SIZE).rows(named=True)
        return self._render("queries", view, rows=rows, found=found.height, page=page, pages=pages)

    def detail(self, view: View) -> str:
        if "query" not in view:
            return self._overview(view)
        number = self._index.find(view["query"], view.get("market"))
        if number is None:
            return self._render("missing", view)
        run = self.run
        (query,) = ListReader(run.arms, run.labels, run.items, self.people()).read([number], self._arms(view), _DEEPEST)
        pairs = np.array([slot.pair for slot in query.slots], np.int64)
        ids = dict(zip(pairs.tolist(), with_pair_ids(run.arms.named_pairs(pairs))["pair"], strict=True))
        overrides = {pair: grade_of(answer) for (pair, _), answer in self.overrides().items()}
        row = self._table(self._arms(view), self._metric(view)).row(number, named=True)
        levels = scale_levels(run.grading.scale)
        return self._render("query", view, query=query, row=row, ids=ids, overrides=overrides, levels=levels)

    def costly(self, view: View) -> str:
        return self._render("costly", view, costly=self._costly)

    def people(self) -> pl.DataFrame:
        return self._people(self.run.people_version())

    def overrides(self) -> dict[tuple[str, str], Answer]:
        return current_answers(self._overrides.journal)

    def set_grade(self, pair: int, pair_id: str, label: int | None) -> None:
        """None removes the grade. `pair_id` guards against a page that still shows an earlier run."""
        scale, row = self.run.grading.scale, with_pair_ids(self._named(pair)).row(0, named=True)
        if row["pair"] != pair_id:
            raise InputError("the run has changed since this page was loaded: reload it")
        if label is not None and not scale.low <= label <= scale.high:
            raise InputError(f"a label is a whole number from {scale.low:g} to {scale.high:g}")
        words = self._index.table["words"][self.run.arms.pairs["query_no"][pair]]
        answer = row | {"rater": _RATER, "label": label} | ({"undo": True} if label is None else {})
        if words != row["query"]:
            answer |= {"query": words, "query_id": row.get("query_id", row["query"])}
        with self._overrides.lock:  # the journal is read again each time, since another `view` may write it too
            AnswerLog(self._overrides, scale).record(answer)

    def image(self, pair: int) -> str | None:
        return item_rows(self.run.items, self._named(pair))["image"][0]

    def _named(self, pair: int) -> pl.DataFrame:
        if not 0 <= pair < self.run.arms.pairs.height:
            raise InputError("the run has no such pair")
        return self.run.arms.named_pairs(np.array([pair]))

    def _overview(self, view: View) -> str:
        table = self._marked_table(view)
        outcomes = [
            {"key": key, "name": name, "tone": _TONES[key], "queries": rows.height, "share": rows["share"].sum()}
            for key, (name, condition) in OUTCOMES.items()
            if len(self._arms(view)) == 2 and (rows := table.filter(condition)).height
        ]
        values = {"outcomes": outcomes, "overridden": len(self.overrides())}
        return self._render("overview", view, **values | (stored_chart(self.run.result) if self.run.comparison else {}))

    @cached_property
    def _costly(self) -> list[CostlyItem]:
        run = self.run
        return (
            costly_items(run.comparison.experiment, ListReader(run.arms, run.labels, run.items))
            if run.comparison
            else []
        )

    def _arms(self, view: View) -> tuple[int, ...]:
        """The arm to look at, after the one that it is compared with, if there is one."""
        if self.run.comparison:
            return 0, 1
        ranked = [str(number) for number in self.run.standings]
        arm = view["arm"] if view.get("arm") in ranked else ranked[0]
        others = [other for other in ranked if other != arm]
        against = view.get("against", next(iter(others), ""))
        return (int(against), int(arm)) if against in others else (int(arm),)

    def _metric(self, view: View) -> str:
        return view["metric"] if view.get("metric") in self.run.scores else next(iter(self.run.scores))

    def _sorts(self, view: View) -> dict[str, tuple[str, pl.Expr]]:
        sorts = (SORTS_BY_CHANGE if len(self._arms(view)) == 2 else {}) | SORTS
        by_traffic = ("impact", "traffic") if self.run.arms.weighting == "equal" else ()
        return {key: sort for key, sort in sorts.items() if key not in by_traffic}

    def _build_table(self, arms: tuple[int, ...], metric: str) -> pl.DataFrame:
        aligned, empty = self.run.arms, np.zeros(self._index.table.height, bool)
        slot_query = aligned.pair_query[aligned.slots["pair"].to_numpy()]
        for arm in arms:
            results = np.bincount(slot_query[aligned.slot_arms == arm], minlength=len(empty))
            empty |= (results == 0) & ~aligned.lacks[arm]
        return self._index.table.hstack(self.run.figures(arms, metric)).with_columns(empty=empty)

    def _marked_table(self, view: View) -> pl.DataFrame:
        people = self.people().group_by("pair").agg(people=pl.mean("grade"))
        people = people.with_columns(self.run.arms.pairs["query_no"].gather(people["pair"]).cast(pl.UInt32))
        disputed = people.join(of_pairs(self.run.labels, people["pair"]).cast({"pair": pl.Int64}), on="pair")
        disputed = disputed.filter((pl.col("people") - pl.col("grade")).abs() >= _DISPUTED)
        names = answers_table(self.overrides().values(), "query_id", "query", "market")
        overridden = self._index.table.join(
            names.select("market", key=pl.coalesce("query_id", "query")),
            on=["key", "market"],
            how="semi",
            nulls_equal=True,
        )
        return self._table(self._arms(view), self._metric(view)).with_columns(
            people=pl.col("query_no").is_in(people["query_no"].implode()),
            disputed=pl.col("query_no").is_in(disputed["query_no"].implode()),
            overridden=pl.col("query_no").is_in(overridden["query_no"].implode()),
        )

    def _render(self, part: str, view: View, **values: Any) -> str:
        def link(*, fresh: bool = False, **changes: Any) -> str:
            kept = {key: value for key, value in view.items() if key in _CHOICES or not fresh}
            return "#" + urlencode({key: value for key, value in (kept | changes).items() if value is not None})

        arms = self._arms(view)
        return render(
            f"explorer_{part}.html",
            **values,
            run=self.run,
            result=self.run.result,
            view=view,
            link=link,
            arms=arms,
            arm_names=[self.run.arm_names[arm] for arm in arms],
            metric=self._metric(view),
            k=self.run.arms.k,
            grading=self.run.grading,
            is_weighted=self.run.arms.weighting != "equal",
            segment_prefix=query_search.SEGMENT_PREFIX,
            item_prefix=query_search.ITEM_PREFIX,
            overview=overview,
            sentence=sentence,
            tones=TONES,
        )


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None
