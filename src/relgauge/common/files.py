"""The cache folder, and atomic writes of single files."""

import errno
import hashlib
import os
import secrets
import shutil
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
    """A backup name for a file that is about to be replaced: `audit-before-1.csv` for `audit.csv`, then `-2`."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
    names = (path.with_name(f"{path.name.removesuffix(suffix)}-before-{n}{suffix}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once it is written, so a crash or a full disk keeps the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)  # a private file stays private
        draft.replace(path)
    except OSError as error:
        if error.filename not in (None, str(draft)):
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write the text and a final newline as UTF-8, atomically."""
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")
