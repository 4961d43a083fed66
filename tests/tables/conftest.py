from pathlib import Path

import pytest


@pytest.fixture
def save():
    """Write text or bytes exactly as given, and return the file's name."""

    def write(content, name="table.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
