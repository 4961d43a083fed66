"""Rule-made training pairs for the default judge's adapter: the cases that public labels hold too few of.

`from_products` fills templates from products.psv, a model-written list. `from_labels` edits real titles that people
graded highly. Each yields a query with several graded titles. Grades are from 1 to 5.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from string import ascii_lowercase, ascii_uppercase, capwords
from typing import NamedTuple

Group = tuple[str, list[tuple[str, float]]]

EXACT, UNSTATED, SUBSTITUTE, RELATED, EXCLUDED, UNRELATED = 5.0, 4.0, 3.0, 2.0, 1.6, 1.0
COLOURS = ["black", "white", "red", "blue", "green", "grey", "pink", "brown", "silver", "yellow", "purple", "navy"]
ADJECTIVES = ["premium", "classic", "heavy duty", "lightweight", "compact", "modern", "professional", "deluxe", "pro"]
ENDINGS = ["for home and travel", "easy to clean", "2 pack", "new", "gift for men and women", "durable", "set of 4"]
NOVELTIES = ["keychain", "poster", "lover t-shirt", "ornament", "sticker", "handbook, paperback", "shaped charm"]
ACCESSORY = ["{p} {a}", "{p} {a}", "{a} for {p}", "{a} compatible with {b} {p}", "{p} {a}, {a} for {p}", "{a} fits {p}"]
ABSENT = ["{p} without {f}", "{f} free {p}", "{f}-free {p}", "{p}, no {f}", "no {f} {p}", "{p}, {f} free"]
ABSENT_IN_QUERY = [*ABSENT[:1] * 6, "{p} no {f}", "{f} free {p}", "non {f} {p}", "{p} not {f}", "{p} with no {f}"]
PRESENT = ["{p} with {f}", "{p} with {f}", "{f} {p}", "{p}, {f} included", "{p} w/ {f}", "{p} and {f}"]
SPELLINGS = {
    "inch": [" inch", " in.", '"', "-inch", "in"],
    "ft": [" ft", " ft.", " feet", " foot", "'"],
    "oz": [" oz", "oz", " ounce", " fl oz"],
    "lb": [" lb", " lbs", " pound", "lb"],
    "gallon": [" gallon", " gal.", "-gal"],
    "quart": [" quart", " qt", "-qt."],
    "watt": [" watt", "W", "-watt"],
    "volt": [" volt", "V", "-volt"],
    "piece": [" piece", " pc", "-piece", " pcs"],
    "count": [" count", " ct", " pack"],
}
NAMED_SIZES = {
    "bed": [["twin"], ["full", "full size"], ["queen", "queen size"], ["king", "king size"]],
    "letter": [["small", "size S"], ["medium", "size M"], ["large", "size L"], ["XL", "extra large", "X-large"]],
    "shoe": [[f"size {size}"] for size in range(5, 14)],
    "fraction": [[f"{size}{unit}" for unit in SPELLINGS["inch"]] for size in ("1/4", "3/8", "1/2", "5/8", "3/4")],
}
NUMBERS = [2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 15, 16, 18, 20, 24, 25, 30, 32, 36, 40, 48, 50, 60, 64, 100, 128, 500]


class Product(NamedTuple):
    names: list[str]
    brands: list[str]
    accessories: list[str]
    features: list[str]  # "cord=cordless" also gives a word for its absence
    similar: str
    unit: str


def misspelt(query: str, rng: Random) -> str:
    """With one typing error in one of its longer words."""
    words = list(re.finditer(r"[a-z]{5,}", query))
    if not words:
        return query
    word = rng.choice(words)
    at = rng.randrange(word.start() + 2, word.end() - 1)
    letter = rng.choice("aeiou" if query[at] in "aeiouy" else ascii_lowercase)
    edits = ["", query[at] * 2, letter, letter, f" {query[at]}"]
    if rng.random() < 0.15:
        return query[:at] + query[at + 1] + query[at] + query[at + 2 :]
    return query[:at] + rng.choice(edits) + query[at + 1 :]


def from_products(rng: Random) -> Iterator[Group]:
    """Without end."""
    with Path(__file__).with_name("products.psv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="|"))[1:]
    products = [Product(*(part.split(";") for part in row[:4]), *row[4:]) for row in rows]  # type: ignore[call-arg]
    while True:
        templates = _Templates(rng.choice(products), rng.choice(products), rng)
        query, titles = rng.choices(*zip(*templates.kinds(), strict=True))[0]()
        yield misspelt(query.lower(), rng) if rng.random() < 0.15 else query.lower(), titles


class _Templates:
    """Each method is one kind of query about `product`."""

    def __init__(self, product: Product, other: Product, rng: Random) -> None:
        self.product, self.other, self.rng, self.pick = product, other, rng, rng.choice
        self.name = self.pick(product.names)

    def kinds(self) -> list[tuple[Callable[[], Group], float]]:
        return [
            (self.plain, 5),
            (self.accessory, 2),
            (self.without, 4),
            (self.having, 1),
            (self.brand, 1.5),
            (self.colour, 0.5),
            (self.size, 2 * bool(self.product.unit)),
            (self.part_number, 1.2),
        ]

    def plain(self) -> Group:
        synonyms = [name for name in self.product.names if name != self.name] or [self.name]
        wrong = [
            (self.title(self.product.similar), RELATED),
            (self.title(f"{self.name} {self.pick(NOVELTIES)}", self.other.brands), EXCLUDED),
            (self.title(f"{self.pick(self.name.split())} {self.other.names[0]}", self.other.brands), EXCLUDED),
        ]
        right = self.pick([self.name, f"{self.name} with {self.pick(self.product.accessories)}"])
        titles = [(self.title(right), EXACT), (self.title(self.pick(synonyms)), EXACT), self.pick(wrong)]
        return self.name, [*titles, (self.accessory_title(self.pick(self.product.accessories)), RELATED)]

    def accessory(self) -> Group:
        wanted, unwanted = self.rng.sample(
            self.product.accessories * (2 if len(self.product.accessories) < 2 else 1), 2
        )
        titles = [
            (self.accessory_title(wanted, self.alias()), EXACT),
            (self.title(self.pick([self.name, f"{self.name} with {wanted}"])), RELATED),
            (self.accessory_title(unwanted), EXACT if unwanted == wanted else RELATED),
        ]
        return self.pick([f"{self.name} {wanted}"] * 3 + [f"{wanted} for {self.name}"]), titles

    def without(self) -> Group:
        feature, absent, present = self.feature()
        titles = [(absent, EXACT), (present, EXCLUDED), (self.title(self.alias()), UNSTATED)]
        if len(self.product.features) > 1:
            another = self.pick([name for name in self.product.features if not name.startswith(feature)] or ["tags"])
            titles.append((self.title(self.pick(PRESENT).format(p=self.name, f=another.split("=")[0])), UNSTATED))
        return self.pick(ABSENT_IN_QUERY).format(p=self.name, f=feature), titles

    def having(self) -> Group:
        feature, absent, present = self.feature()
        titles = [(present, EXACT), (absent, RELATED), (self.title(self.name), SUBSTITUTE + 0.4)]
        return f"{self.name} with {feature}", titles

    def brand(self) -> Group:
        brand, rival = self.rng.sample(self.product.brands, 2)
        accessory = f"{self.pick(self.product.accessories)} for {brand} {self.name}"
        wrong = self.pick([self.title(accessory, self.other.brands), self.title(self.product.similar, [brand])])
        titles = [(self.title(self.alias(), [brand], 1), EXACT), (self.title(self.name, [rival], 1), SUBSTITUTE)]
        return f"{brand} {self.name}", [*titles, (wrong, RELATED)]

    def colour(self) -> Group:
        wanted, unwanted = self.rng.sample(COLOURS, 2)
        titles = [
            (self.title(self.alias(), colour=wanted), EXACT),
            (self.title(self.name, colour=unwanted), SUBSTITUTE),
        ]
        if self.rng.random() < 0.25:
            return f"{self.name} not {unwanted}", [titles[0], (titles[1][0], EXCLUDED)]
        return f"{wanted} {self.name}", [*titles, (self.title(self.product.similar, colour=wanted), EXCLUDED)]

    def size(self) -> Group:
        unit = self.product.unit
        if unit == "by":
            sides = [sorted(self.rng.sample(NUMBERS[:20], 2)) for _ in range(4)]
            sizes = [[f"{a}x{b}", f"{a} x {b}", f"{a} in. x {b} in."] for a, b in {tuple(pair): 0 for pair in sides}]
        else:
            spellings = SPELLINGS.get(unit, [f" {unit}", f"-{unit}", unit])
            sizes = NAMED_SIZES.get(unit) or [[f"{number}{form}" for form in spellings] for number in NUMBERS]
        wanted, unwanted = self.rng.sample(sizes, 2)
        return self.variants(wanted, unwanted, self.pick(["{v} {p}", "{v} {p}", "{p} {v}"]), SUBSTITUTE)

    def part_number(self) -> Group:
        letters = "".join(self.rng.choices(ascii_uppercase, k=self.rng.randint(0, 3)))
        number, suffix = str(self.rng.randrange(10, 10 ** self.rng.randint(2, 4))), self.pick(["", "", "X", "E", "S"])
        forms = [
            [f"{letters}{gap}{digits}{suffix}".strip("- ") for gap in ("", "", "-", " ")]
            for digits in (number, _other_number(number, self.rng))
        ]
        return self.variants(
            *forms, self.pick(["{b} {v}", "{v} {p}", "{b} {v} {p}", "{v}" if letters else "{p} {v}"]), 2.6
        )

    def variants(self, wanted: list[str], unwanted: list[str], query: str, grade: float) -> Group:
        brand = self.pick(self.product.brands)

        def title(forms: list[str], name: str) -> str:
            return self.title(self.pick(["{v} {p}", "{p}, {v}"]).format(v=self.pick(forms), p=name), [brand], 1)

        titles = [(title(wanted, self.alias()), EXACT), (title(unwanted, self.name), grade)]
        if "{p}" in query:
            titles.append((title(wanted, self.product.similar), RELATED))
        return query.format(v=self.pick(wanted), p=self.name, b=brand), titles

    def feature(self) -> tuple[str, str, str]:
        """A feature, a title that lacks it, and one that has it."""
        feature, _, word = self.pick(self.product.features).partition("=")
        absent = f"{word} {{p}}" if word and self.rng.random() < 0.7 else self.pick(ABSENT)
        present = self.pick(PRESENT).format(
            p=self.name, f=self.pick(["", "", "", "2 ", "large ", "natural "]) + feature
        )
        return feature, self.title(absent.format(p=self.alias(), f=feature)), self.title(present)

    def alias(self) -> str:
        return self.pick([self.name, *self.product.names])

    def accessory_title(self, accessory: str, name: str = "") -> str:
        words = self.pick(ACCESSORY).format(p=name or self.name, a=accessory, b=self.pick(self.product.brands))
        return self.title(words, self.pick([self.product.brands, self.other.brands]))

    def title(self, words: str, brands: Sequence[str] = (), branded: float = 0.7, colour: str = "") -> str:
        """Right and wrong titles are dressed alike, so that style says nothing of the grade."""

        def maybe(chance: float, options: Sequence[str]) -> str:
            return self.pick(options) if self.rng.random() < chance else ""

        model = f"{self.pick(ascii_uppercase)}{self.rng.randrange(10, 999)}"
        start = [maybe(branded, brands or self.product.brands), maybe(0.15, [model]), maybe(0.4, ADJECTIVES), words]
        parts = [" ".join(filter(None, start)), colour or maybe(0.3, COLOURS), maybe(0.25, ENDINGS)]
        return capwords(", ".join(filter(None, parts)))


def from_labels(best: Sequence[tuple[str, list[str]]], rng: Random) -> Iterator[Group]:
    """`best` has real queries, each with the titles that people gave the top grade. Without end."""
    while True:
        query, titles = rng.choice(best)
        title, kind = rng.choice(titles), rng.random()
        if re.search(r"\b(without|no|not|non|free)\b", query):
            continue
        features = re.findall(r"\bwith (?:\w+ )??([a-z]{4,})(?:,| in | and |$)", title.lower())
        numbers = [number for number in re.findall(r"\d+", query) if re.search(rf"(?<!\d){number}(?!\d)", title)]
        if features and (feature := rng.choice(features)) not in query:
            lacking = re.sub(r"(?i)\bwith\b.*", rng.choice(["", f"without {feature}", f"(No {feature})"]), title)
            others = [(other, UNSTATED) for other in titles if feature not in other.lower()][:1]
            grade = EXACT if feature in lacking.lower() else UNSTATED
            yield f"{query} without {feature}", [(title, EXCLUDED), (lacking, grade), *others]
        elif numbers and kind < 0.25:
            number = rng.choice(numbers)
            changed = re.sub(rf"(?<!\d){number}(?!\d)", _other_number(number, rng), title)
            yield query, [(title, EXACT), (changed, SUBSTITUTE)]
        elif kind < 0.12:
            yield misspelt(query, rng), [(title, EXACT), (rng.choice(rng.choice(best)[1]), UNRELATED)]


def _other_number(number: str, rng: Random) -> str:
    at = rng.randrange(len(number))
    return number[:at] + rng.choice([digit for digit in "123456789" if digit != number[at]]) + number[at + 1 :]
