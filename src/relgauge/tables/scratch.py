"""Copies of downloaded, unpacked and piped tables, which last as long as the process."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import IO


def scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="relgauge-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def copied(file: IO[bytes], name: str) -> Path:
    path = scratch_folder() / name
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy, 1 << 20)
    return path
