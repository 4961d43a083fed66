"""Where relgauge keeps things, and how it writes them without losing any."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import platformdirs


def home() -> Path:
    """The folder of the label store and the caches."""
    folder = Path(os.environ.get("RELGAUGE_HOME") or platformdirs.user_cache_dir("relgauge")).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def spare_name(path: Path) -> Path:
    """Where to keep a file that is about to be replaced: `audit-before-1.csv` for `audit.csv`, then `-2`."""
    return next(name for n in count(1) if not (name := path.with_stem(f"{path.stem}-before-{n}")).exists())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path` only when it is whole, so a crash keeps the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
