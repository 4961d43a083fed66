"""What the last run learned about a server, so that a dry run can estimate without sending it anything."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from relgauge.common.caches import FOLDERS
from relgauge.common.files import home, replacing


@dataclass(frozen=True)
class ServerProfile:
    model: str  # as the server names it in its replies
    false_logprobs: bool = False
    input_factor: float | None = None  # the input tokens that it reported, over our own rough count
    output_tokens: float | None = None  # for one label

    @classmethod
    def load(cls, key: str) -> Self | None:
        try:
            return cls(**json.loads(_file(key).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def save(self, key: str) -> None:
        with replacing(_file(key)) as draft:
            draft.write_text(json.dumps(asdict(self)))


def _file(key: str) -> Path:
    return home() / FOLDERS["model notes"] / hashlib.sha256(key.encode()).hexdigest()
