"""--ray: the same judge, loaded by many workers. Ray is imported only when a pair must be judged."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from relgauge.common.errors import InputError
from relgauge.common.options import whole
from relgauge.judges.choose import choose_judge
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import announce_device, use_device


@contextmanager
def chosen_judge(
    name: str | Path | JudgeSpec, *, ray: str | int | None, device: str | None = None, **settings: Any
) -> Iterator[JudgeSpec]:
    """`choose_judge`, on the device or the Ray cluster that was asked for."""
    with use_device(device), _chosen_judge(name, ray=ray, **settings) as spec:
        yield spec


def _announce_and_load(spec: JudgeSpec) -> Judge:
    announce_device(spec.identity["precision"])
    return spec.load()


@contextmanager
def _chosen_judge(name: str | Path | JudgeSpec, *, ray: str | int | None, **settings: Any) -> Iterator[JudgeSpec]:
    """`choose_judge`, on Ray if asked. Its identity is the same either way, and so are its stored labels."""
    where = None if ray is None else _where(ray)
    spec = choose_judge(name, **settings)
    if where is None:
        yield replace(spec, load=partial(_announce_and_load, spec)) if "precision" in spec.identity else spec
        return
    if spec.identity.get("kind") == "server":
        raise InputError("--ray is for a judge that relgauge runs itself. For a server, raise RELGAUGE_REQUESTS")
    load_in_worker = spec.load
    if not isinstance(name, JudgeSpec):
        folder = Path(name).expanduser()
        load_in_worker = partial(
            _load_again,
            str(folder.resolve()) if name != "default" and folder.is_dir() else os.fspath(name),
            spec.identity["guideline"] if settings.get("guideline") else None,
            settings.get("image_size"),
            spec.identity["precision"],
            spec.fingerprint,
        )
    with ExitStack() as stack:

        def load() -> Judge:
            from relgauge.judges.distributed.cluster import joined
            from relgauge.judges.distributed.pool import RayPool

            shares = stack.enter_context(joined(where))
            return stack.enter_context(RayPool(load_in_worker, shares))

        yield replace(spec, load=load)


def _where(asked: str | int) -> str | int:
    if not find_spec("ray"):
        raise InputError("--ray needs Ray: pip install ray")
    if not isinstance(asked, str) or asked.isdecimal():
        return whole(int(asked) if isinstance(asked, str) else asked, "--ray", 1, 1024)
    if asked not in ("local", "auto") and not asked.rpartition(":")[2].isdecimal():
        raise InputError(f"--ray takes local, a number of workers, auto or a cluster's HOST:PORT, not {asked!r}")
    return asked


def _load_again(name: str, guideline: str | None, image_size: int | None, precision: str, fingerprint: str) -> Judge:
    """Another machine keeps its models elsewhere, and may hold other versions of them."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "guideline.txt")).write_text(guideline or "", "utf-8")
        spec = choose_judge(name, guideline=file if guideline else None, image_size=image_size, precision=precision)
    if spec.fingerprint != fingerprint:
        raise InputError(f"its {name} is not this machine's: give every node the same relgauge and the same model")
    return spec.load()
