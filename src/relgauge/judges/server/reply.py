"""Reading a chat completion: its text, its grade, and the probabilities of the five grades."""

import math
import re
from typing import Any, NamedTuple, Self

GRADES = ("1", "2", "3", "4", "5")
_THOUGHTS = re.compile(r".*</(?:think|thinking|thought)>|\s*<(?:think|thinking|thought)>.*", re.DOTALL)
_DIGIT = r"(?P<grade>[1-5])(?:\s*(?:/|out of)\s*5)?"
_NAMED = r"\b(?:grade|score|rating|answer)\b[\s*\"':=]*(?:(?:is|of)\b[\s*\"':]*)?"
_WHOLE = r"(?!\w|[.,/]\d|\s*(?:-|\u2013|to|or|out of)\s*\d)"  # not 10, 3.5, 4/10 or "3 or 4"
_OWN_LINE = re.compile(rf"^[^\w\n-]*(?:(?:final\s+)?{_NAMED})?{_DIGIT}[^\w\n]*$", re.IGNORECASE | re.MULTILINE)
_AFTER_NAME = re.compile(_NAMED + _DIGIT + _WHOLE, re.IGNORECASE)
_LEADING = re.compile(rf"\A[\s*]*{_DIGIT}{_WHOLE}(?!.*\n[\s*]*\d[.)])", re.DOTALL)  # not the start of a numbered list
_END_OF_TURN = re.compile(r"(?:\s|<[^<>]*>)*")


class Reply(NamedTuple):
    model: str
    text: str  # without the model's thinking
    cut_off: bool  # a higher token limit might give more text
    tokens: list[dict[str, Any]]  # with their logprobs; empty if the server gives none
    input_tokens: int | None
    output_tokens: int

    @classmethod
    def read(cls, answer: Any, asked_model: str) -> Self:
        """Raises `LookupError`, `TypeError` or `AttributeError` if the answer is not a chat completion."""
        choice = answer["choices"][0]
        content = (choice.get("message") or {}).get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        text = content[thoughts.end() if (thoughts := _THOUGHTS.match(content)) else 0 :].strip()
        finish = choice.get("finish_reason")
        cut_off = finish == "length" or not (text or finish == "content_filter")
        tokens = (choice.get("logprobs") or {}).get("content") or []
        usage = answer.get("usage") or {}
        prompt = usage.get("prompt_tokens")
        # Gemini counts thinking in the total only.
        output = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - (prompt or 0))
        return cls(str(answer.get("model") or asked_model), text, cut_off, tokens, prompt, output)

    def grade(self) -> re.Match[str] | None:
        """Where the text states its grade. An answer that states two different grades has none."""
        for pattern in (_OWN_LINE, _LEADING, _AFTER_NAME):
            found = list(pattern.finditer(self.text))
            # The end of a text that was cut off may be half a number, or a step on the way to another grade.
            found = [match for match in found if not self.cut_off or match.start() == 0]
            if found:
                return found[0] if len({match["grade"] for match in found}) == 1 else None
        return None

    def probabilities(self) -> list[float] | None:
        """Of grades 1 to 5. Without logprobs that support it, the stated grade has all the probability."""
        if not (found := self.grade()):
            return None
        odds = self._odds(found)
        if not odds or _contradict(odds, found["grade"]):
            odds = {found["grade"]: 1.0}
        elif list(odds.values()).count(odds[found["grade"]]) > 1:
            odds[found["grade"]] *= 1.0001  # in bfloat16 two grades often tie, and the stated one must be the label
        return [odds.get(grade, 0.0) / sum(odds.values()) for grade in GRADES]

    def has_false_logprobs(self) -> bool:
        """Whether the logprobs give the stated grade some probability, and yet contradict it."""
        odds = self._odds(found) if (found := self.grade()) else {}
        return bool(found and odds.get(found["grade"]) and _contradict(odds, found["grade"]))

    def _odds(self, found: re.Match[str]) -> dict[str, float]:
        """The probability of each grade in the place of the stated one. Some servers list the thinking's tokens too."""
        written = "".join(token["token"] for token in self.tokens)
        start = written.rfind(self.text)
        if start < 0 or not _END_OF_TURN.fullmatch(written, start + len(self.text)):
            start = written.find(self.text[: found.end()])  # a token may hold half a character, further on
            if start < 0 or written[:start].strip():
                return {}
        remaining = start + found.start("grade")
        for token in self.tokens:
            if (remaining := remaining - len(token["token"])) < 0:
                break
        odds: dict[str, float] = {}
        for option in token.get("top_logprobs") or []:
            if (grade := option["token"].strip()) in GRADES and option["logprob"] is not None:  # JSON has no -infinity
                odds[grade] = odds.get(grade, 0.0) + math.exp(min(option["logprob"], 1))
        return odds


def _contradict(odds: dict[str, float], stated: str) -> bool:
    """Some gateways send placeholders: all -9999, all 0, all equal, or those of another answer."""
    best = max(odds.values())
    flat = sum(value == best for value in odds.values()) > 2
    return odds.get(stated, 0.0) < best or best < 1e-4 or flat or sum(odds.values()) > 1.01
