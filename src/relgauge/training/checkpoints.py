"""The working folder of a training job. An interrupted job loses neither its progress nor the previous judge."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.judges.folder import MANIFEST, is_trained, read_manifest


class CheckpointFolder:
    """OUT.partial has a folder for each unfinished job, so other options do not overwrite a job's checkpoints."""

    def __init__(self, out: Path, job: str) -> None:
        self._out, self._job, self._root = out, job, out.with_name(f"{out.name}.partial")
        self.scratch = self._root / job[:16]
        self.folder = self.scratch / "judge"

    def is_done(self) -> bool:
        return is_trained(self._out) and read_manifest(self._out).job == self._job

    @contextmanager
    def opened(self) -> Iterator[None]:
        """On success `folder` takes the place of OUT."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._root / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another run is training {self._out}: wait for it, or name another folder") from None
        try:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
            yield
            self._publish()
        finally:
            lock.release()
            if not any(path.is_file() for path in self._root.glob("*/**/*")):
                shutil.rmtree(self._root, ignore_errors=True)

    def _publish(self) -> None:
        for file in self.folder.rglob("*.safetensors"):  # the library makes them readable by their owner alone
            shutil.copymode(self.folder / MANIFEST, file)
        if is_trained(self._out):
            names = (self._out.with_name(f"{self._out.name}.earlier-{number}") for number in count(1))
            earlier = self._out.rename(next(name for name in names if not name.exists()))
            tell(f"The judge that was in {self._out} is now in {earlier}")
        self.folder.replace(self._out)
        shutil.rmtree(self.scratch)


def check_target(out: Path, option: str) -> None:
    if out.exists() and not is_trained(out) and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{option} {out} exists, and is not a trained judge: name a new folder")
