"""Builds the prompt's three parts, in the order that lets prompts share a prefix: guideline, item, query."""

import re
from collections.abc import Sequence
from typing import Any

from relgauge.common.errors import InputError
from relgauge.common.text import Fields
from relgauge.judges.vlm.wording import Wording

GUIDELINE_TOKENS = 3000
ITEM_TOKENS = 512
QUERY_TOKENS = 2000
MAX_FIELDS = 64
_LONGEST_TOKEN = 32  # characters; bounds the text that is read, so that a huge field costs no more than a long one


class Prompt:
    """Each part ends with one line break, so its tokens are the same alone as in the whole prompt."""

    def __init__(self, tokenizer: Any, wording: Wording) -> None:
        self._tokenizer = tokenizer
        added = sorted(token for token in tokenizer.get_added_vocab() if len(token) > 1 and token.strip(" \t\n▁"))
        self._control = re.compile(f"(?=(?:{'|'.join(map(re.escape, added)) or '(?!)'}))(.)", re.DOTALL)
        self.question = wording.question
        self.guideline = self._plain(wording.guideline.strip()) + "\n"
        if not wording.guideline.strip():
            raise InputError("the guideline is empty: say in it what each grade means")
        if not self._fits(self.guideline, GUIDELINE_TOKENS):
            raise InputError(f"the guideline is longer than {GUIDELINE_TOKENS:,} tokens: shorten it")

    def item(self, fields: Fields) -> str:
        """One line a field. Short fields stay whole, and long ones share the remaining tokens equally."""
        reach = ITEM_TOKENS * _LONGEST_TOKEN
        lines = [
            self._line(f"{name.replace('_', ' ')}: {'; '.join(values[:ITEM_TOKENS])}"[:reach])
            for name, values in list(fields.items())[:MAX_FIELDS]
        ]
        if not lines:
            return ""
        spans = self._tokenizer(lines, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        share = _equal_share([len(tokens) for tokens in spans], ITEM_TOKENS)
        cut = (line if len(span) <= share else line[: span[share][0]] for line, span in zip(lines, spans, strict=True))
        return "".join(line.rstrip() + "\n" for line in cut)

    def query(self, query: str) -> str | None:
        """None for a query too long to read whole: it gets no label, since cutting it would change its meaning."""
        if not self._fits(query, QUERY_TOKENS):
            return None
        return f"{self._line(f'Query: {query}')}\n{self.question}"

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _fits(self, text: str, limit: int) -> bool:
        return len(text.encode()) <= limit or (len(text) <= limit * _LONGEST_TOKEN and len(self.tokens(text)) <= limit)

    def _line(self, text: str) -> str:
        """With no line break of its own, a field cannot pose as another field or as the query."""
        return self._plain(" ".join(text.split()))

    def _plain(self, text: str) -> str:
        """Users' text stays text: `<image>` becomes `< image>`, which no tokenizer or processor acts on."""
        return self._control.sub(r"\1 ", text)


def answer_tokens(prompt: Prompt, answers: Sequence[str], lead: str) -> tuple[list[int], list[int]]:
    """The tokens that all answers start with (`lead`, if it is a token of its own), and each answer's last one."""
    spelled = [prompt.tokens(lead + answer) for answer in answers]
    last = [tokens[-1] for tokens in spelled]
    if len(set(last)) < len(answers) or any(tokens[:-1] != spelled[0][:-1] for tokens in spelled):
        raise InputError(f"this model's tokenizer has no single token for each of {', '.join(answers)}: use another")
    return spelled[0][:-1], last


def _equal_share(lengths: Sequence[int], budget: int) -> int:
    """The largest cap on the lengths at which they sum to at most `budget`."""
    for done, length in enumerate(sorted(lengths)):
        share = budget // (len(lengths) - done)
        if length > share:
            return share
        budget -= length
    return max(lengths)
