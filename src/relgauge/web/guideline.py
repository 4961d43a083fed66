"""What raters are told."""

import re
from dataclasses import dataclass

from relgauge.judges.vlm.wording import FOR_TRAINING, GUIDELINE


@dataclass(frozen=True)
class Guideline:
    text: str
    names: tuple[str, ...]  # for the buttons, from 1 to 5


def for_people(guideline: str | None) -> Guideline:
    """A team's own guideline stands as it is. Ours speak to a model, so only their five levels are kept."""
    if guideline and guideline not in (GUIDELINE, FOR_TRAINING.guideline):
        return Guideline(guideline, ("Worst", "", "", "", "Best"))
    lines = [
        "How well does this result give the searcher what they asked for?",
        *re.findall(r"(?m)^[1-5]: .*", GUIDELINE),
        "Use both the picture and the text. Ignore quality, price and popularity.",
        "Skip only what you cannot judge: each skip makes the answer less certain.",
    ]
    return Guideline("\n".join(lines), ("Unrelated", "Barely related", "Partly right", "Nearly exact", "Exact"))
