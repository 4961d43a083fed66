"""--dry-run: what a run would label, and the tokens, time and money that it would take."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from relgauge.common.numbers import duration
from relgauge.common.result import Result
from relgauge.common.text import paragraph
from relgauge.judges.batches import batches
from relgauge.judges.protocol import REASON_QUESTION, Case, Judge, JudgeSpec
from relgauge.judges.server.prompt import rough_tokens
from relgauge.judges.usage import Price, money

if TYPE_CHECKING:
    from relgauge.judges.server.judge import ServerJudge

_REASON_TOKENS = 30
_SECONDS_TO_TIME = 2.0
_ASSUMED_REQUEST_SECONDS = 1.0


class Workload(NamedTuple):
    pairs: int
    stored: int
    impossible: int  # pairs that cannot be judged
    new: int
    reasons: int
    sample: Sequence[Case]  # some of the pairs to label, or some stored ones if there is nothing to label


@dataclass(frozen=True, repr=False)
class DryRun(Result):
    judge: str
    pairs: int
    labels_new: int  # pairs with the same query and the same item content share one label
    labels_stored: int
    labels_impossible: int  # pairs that cannot be judged, such as those of an item that the catalogue lacks
    reasons_new: int
    input_tokens: int | None  # None for a judge that cannot show its prompt
    output_tokens: int | None
    cost: float | None
    seconds: float | None
    prompt: str | None
    notes: list[str]

    def summary(self) -> str:
        labels = f"{self.labels_new:,} new, {self.labels_stored:,} already stored"
        labels += f", {self.labels_impossible:,} pairs that cannot be judged" * bool(self.labels_impossible)
        tokens = f"about {self.input_tokens or 0:,} input and {self.output_tokens or 0:,} output"
        rows = {
            "Judge": self.judge,
            "Labels": labels,
            "Reasons": self.reasons_new and f"{self.reasons_new:,} new",
            "Tokens": self.input_tokens and tokens,
            "Cost": self.cost and f"about {money(self.cost)}",
            "Time": self.seconds and f"about {duration(self.seconds)}",
        }
        lines = [f"Dry run of {self.pairs:,} pairs. Nothing was sent to a judge's server, and no label was stored.", ""]
        lines += [f"{name:<9}{value}" for name, value in rows.items() if value]
        lines += ["", *(paragraph(note, "- ") for note in self.notes)] if self.notes else []
        return "\n".join(lines + (["", "One of the prompts:", "", self.prompt] if self.prompt else []))


def estimate(
    spec: JudgeSpec, judge: Judge, work: Workload, rate: float | None, price: Price | None, *, may_time: bool
) -> DryRun:
    """`rate` is the pairs a second of the judge's last run. With `may_time`, a few pairs are graded to measure it."""
    from relgauge.judges.server.judge import ServerJudge  # other runs need not import an HTTP client

    requests, notes = work.new + work.reasons, list[str]()
    prompts = [judge.explain(case) for case in work.sample] if hasattr(judge, "explain") else []
    input_factor, output_per_label = 1.0, 0.0
    if isinstance(judge, ServerJudge):
        input_factor, output_per_label = judge.profile.input_factor or 1, judge.profile.output_tokens or 1
        notes = _server_notes(judge, rate, price) if requests else []
        rate = rate or judge.concurrency / _ASSUMED_REQUEST_SECONDS
    elif not rate and may_time and requests:
        rate = _measure_rate(judge, work.sample)
        notes = ["The time is from a few pairs, and leaves out loading the model. Long runs are often faster."]

    input_tokens = output_tokens = cost = None
    if prompts:
        sizes = [len(case.queries) for case in work.sample]
        mean = sum(size * rough_tokens(*prompt) for size, prompt in zip(sizes, prompts, strict=True)) / sum(sizes)
        input_tokens = round(input_factor * (requests * mean + work.reasons * rough_tokens(REASON_QUESTION, None)))
        output_tokens = round(requests * output_per_label + work.reasons * _REASON_TOKENS)
        cost = price.of(input_tokens, output_tokens) if price else None
    return DryRun(
        judge=spec.name,
        pairs=work.pairs,
        labels_new=work.new,
        labels_stored=work.stored,
        labels_impossible=work.impossible,
        reasons_new=work.reasons,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost=cost,
        seconds=requests / rate if rate else None,
        prompt=prompts[0][0] if prompts else None,
        notes=notes,
    )


def _server_notes(judge: ServerJudge, rate: float | None, price: Price | None) -> list[str]:
    notes = []
    if judge.profile.output_tokens is None:
        notes.append(
            "Tokens are a rough count. A model that thinks first uses hundreds of output tokens for a label, and some "
            "count a picture as thousands. After one pair (`relgauge label --show 1`), the server's counts are used."
        )
    if not rate:
        notes.append(
            f"The time assumes {duration(_ASSUMED_REQUEST_SECONDS)} for a request, {judge.concurrency} at "
            "a time and no rate limit. After a run, its speed is used."
        )
    return notes + ([] if price else ["For the cost, give --price per million tokens as input,output."])


def _measure_rate(judge: Judge, sample: Sequence[Case]) -> float | None:
    pairs, started = 0, time.monotonic()
    for batch in batches(sample, judge.batch_pairs, getattr(judge, "batch_pictures", None)):
        pairs += len(judge.grade(batch))
        if time.monotonic() > started + _SECONDS_TO_TIME:
            break
    return pairs / (time.monotonic() - started) if pairs else None
