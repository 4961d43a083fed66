"""The scale that raters label on, and the guideline that explains it."""

import re
from dataclasses import dataclass

from relgauge.common.errors import InputError
from relgauge.judges.vlm.wording import FOR_TRAINING, GUIDELINE
from relgauge.tables.labels import GRADES, Scale

MOST_LEVELS = 11
_LONGEST_NAME = 24
_DEFAULT_NAMES = ("Unrelated", "Barely related", "Partly right", "Nearly exact", "Exact")
# A line that defines a level: "3: Exact", "- Grade 3 = exact", "3 - Exact", "3 (exact)", or with "3." or "3)".
_LEVEL = re.compile(
    r"(?i)\s*(?:[-*•|]\s+)?\**(?:(?:grade|label|score|level|rating)\s+)?(-?\d{1,2})\**"
    r"(?:\s*[:=|]|\s+[-\u2013\u2014]+\s|\s+(?=\()|(?P<numbered>[.)])\s)\**\s*(?P<meaning>\D.*)"
)
_INLINE_LEVEL = re.compile(r"(?:^|(?<=[\s,;(]))(-?\d)\s*(?:=|\bmeans\b|\bfor\b|\bif\b)\s*[^\W\d]")
_RANGE = re.compile(
    r"(?i)\b(?:scale|grade|rate|label|score|judge)\w*\b[^.\n\d]{0,40}?(?<![\w.])(-?[01])\s*(?:\([^)]*\)\s*)?"
    r"(?:-|\u2013|to|\.\.)\s*(\d{1,2})\b"
)


@dataclass(frozen=True)
class Level:
    label: int
    text: str  # the number, or the word on a scale of words
    name: str  # a few words under it on the button
    key: str  # the key that gives this label, if there is one
    colour: str  # a CSS class


@dataclass(frozen=True)
class Paragraph:
    text: str
    level: Level | None  # the level that it defines


@dataclass(frozen=True)
class Guideline:
    scale: Scale
    levels: list[Level]
    paragraphs: list[Paragraph]


def has_buttons(scale: Scale) -> bool:
    return scale.low % 1 == scale.high % 1 == 0 and scale.high - scale.low < MOST_LEVELS


def is_built_in(text: str | None) -> bool:
    return text in (None, GUIDELINE, FOR_TRAINING.guideline)


def described_scale(text: str) -> Scale | None:
    """The numeric scale that a guideline describes, by its levels or in a phrase such as "grade from 0 to 3"."""
    defined = [number for number, _ in _numeric_levels(text).values()]
    for numbers in (defined, _INLINE_LEVEL.findall(text)):
        if len(distinct := set(map(int, numbers))) > 1 and len(distinct) == max(distinct) - min(distinct) + 1:
            return Scale(min(distinct), max(distinct))
    phrase = _RANGE.search(text)
    if phrase and int(phrase[1]) < int(phrase[2]):
        return Scale(int(phrase[1]), int(phrase[2]))
    return Scale(min(defined), max(defined)) if len(set(defined)) > 1 else None


def build_guideline(text: str | None, scale: Scale) -> Guideline:
    """A team's own text is shown as it is. Without one, raters get relgauge's levels or a short general text."""
    if not has_buttons(scale):
        raise InputError(
            f"raters cannot label on the scale {scale}: it takes whole numbers, and at most {MOST_LEVELS} levels. "
            "Give --scale, such as 0-3"
        )
    if text is not None and (described := described_scale(text)) and not describes(described, scale):
        raise InputError(
            f"the guideline describes the scale {described}, and the labels are to be on {scale}. "
            f"Give --scale {described}, or a guideline for {scale}"
        )
    lines = (text or _default_text(scale)).splitlines()
    defined = _word_levels(lines, scale) if scale.words else _numeric_levels("\n".join(lines))
    names = {label: _button_name(meaning) for label, meaning in defined.values()}
    if text is None and scale == GRADES:
        names = dict(enumerate(_DEFAULT_NAMES, 1))
    levels = {level.label: level for level in scale_levels(scale, names)}
    defined = {place: found for place, found in defined.items() if found[0] in levels}
    paragraphs = [
        Paragraph(defined[place][1], levels[defined[place][0]]) if place in defined else Paragraph(line, None)
        for place, line in enumerate(lines)
        if line.strip()
    ]
    return Guideline(scale, list(levels.values()), paragraphs)


def scale_levels(scale: Scale, names: dict[int, str] | None = None) -> list[Level]:
    low, high = int(scale.low), int(scale.high)
    names = names if names and any(names.values()) else {low: "Worst", high: "Best"}
    levels = []
    for place, label in enumerate(range(low, high + 1), 1):
        # A digit key gives the label that it shows, and 0 stands for 10 on 1-10. Negative scales use letters.
        key = "abcdefghijk"[place - 1] if low < 0 else "0" if (label, low) == (10, 1) else str(label) * (label < 10)
        text, name = (scale.words[place - 1], "") if scale.words else (str(label), names.get(label, ""))
        levels.append(Level(label, text, name, key, f"g{int(scale.to_grades(label) + 0.5)}"))
    return levels


def describes(described: Scale, scale: Scale) -> bool:
    """A guideline may number the levels of a scale of words."""
    return described.high - described.low == scale.high - scale.low if scale.words else described == scale


def _numeric_levels(text: str) -> dict[int, tuple[int, str]]:
    """By line number: the label and its meaning. A list numbered 1, 2, 3 is taken as steps to follow, not as levels."""
    found = {place: match for place, line in enumerate(text.splitlines()) if (match := _LEVEL.fullmatch(line))}
    plain = {place: match for place, match in found.items() if not match["numbered"]}
    numbers = [int(match[1]) for match in found.values()]
    chosen = plain or ({} if numbers == list(range(1, len(numbers) + 1)) else found)
    return {place: (int(match[1]), match["meaning"].replace("**", "")) for place, match in chosen.items()}


def _word_levels(lines: list[str], scale: Scale) -> dict[int, tuple[int, str]]:
    starts = ((place, *line.partition(":")[::2]) for place, line in enumerate(lines))
    found = ((place, word.strip(" -*").lower(), meaning.strip()) for place, word, meaning in starts)
    return {place: (scale.words.index(word) + 1, text) for place, word, text in found if text and word in scale.words}


def _button_name(meaning: str) -> str:
    name = re.split(r"[.:;,()|]|\s[-\u2013\u2014]\s", meaning.lstrip("("))[0].strip()
    return name if len(name) <= _LONGEST_NAME else ""


def _default_text(scale: Scale) -> str:
    worst, best = (scale.words[0], scale.words[-1]) if scale.words else (f"{scale.low:g}", f"{scale.high:g}")
    levels = [f"{best}: Exact. Every part of the query is met.", f"{worst}: Unrelated. It would not help at all."]
    return "\n".join(
        [
            "How well does this result give the searcher what they asked for?",
            *(re.findall(r"(?m)^[1-5]: .*", GUIDELINE) if scale == GRADES else levels),
            "Use both the picture and the text. Ignore quality, price and popularity.",
            "Skip only what you cannot judge: each skip makes the answer less certain.",
        ]
    )
