"""Applies `--device` and `--ray` to a judge. Ray is imported only when there is work for it."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relgauge.common.errors import InputError
from relgauge.common.options import whole
from relgauge.images.fetching import is_url
from relgauge.images.loader import Images
from relgauge.judges.choose import choose_judge
from relgauge.judges.distributed.images import RayImages
from relgauge.judges.protocol import Judge, JudgeSpec
from relgauge.models.devices import announce_device, choose_precision, requested_device, use_device

if TYPE_CHECKING:
    from relgauge.judges.distributed.pool import RayPool


@contextmanager
def chosen_judge(
    name: str | Path | JudgeSpec, *, ray: str | int | None, device: str | None = None, **settings: Any
) -> Iterator[JudgeSpec]:
    """`choose_judge`, on the device or the Ray cluster that was asked for. Ray changes no label's key."""
    cluster = None if ray is None else _parse_ray_option(ray)
    if cluster is not None and isinstance(name, str) and is_url(name):
        raise InputError("--ray is for a judge that relgauge runs itself. For a server, raise RELGAUGE_REQUESTS")
    with use_device(device), ExitStack() as stack:
        if isinstance(cluster, str) and cluster != "local" and requested_device() != "cpu":
            # A judge's own default may be int8, for this machine's CPU, which the workers' GPUs would refuse.
            settings["precision"] = choose_precision(settings.get("precision"))
        spec = choose_judge(name, **settings)
        if cluster is None:
            yield replace(spec, load=partial(_announce_and_load, spec)) if "precision" in spec.identity else spec
        else:
            session = _RaySession(cluster, _worker_loader(name, spec, settings), spec.identity.get("precision"), stack)
            yield replace(spec, load=session.judge, open_images=session.open_images, gives_reasons=False)


def _announce_and_load(spec: JudgeSpec) -> Judge:
    announce_device(spec.identity["precision"])
    return spec.load()


class _RaySession:
    """Starts the workers when they are first needed. `stack` stops them."""

    def __init__(self, cluster: str | int, load: Callable[[], Judge], precision: str | None, stack: ExitStack) -> None:
        self._cluster, self._load, self._precision, self._stack = cluster, load, precision, stack
        self.open_images(())

    def open_images(self, headers: Sequence[str]) -> Images:
        self._headers, self._images = headers, RayImages(headers, lambda: self._pool)
        return self._images

    def judge(self) -> Judge:
        from relgauge.judges.distributed.judge import RayJudge

        return RayJudge(self._pool, self._images, self._precision)

    @cached_property
    def _pool(self) -> "RayPool":
        from relgauge.judges.distributed.cluster import ray_cluster
        from relgauge.judges.distributed.pool import RayPool

        device = requested_device()
        resources = self._stack.enter_context(ray_cluster(self._cluster, use_gpus=device != "cpu"))
        return self._stack.enter_context(closing(RayPool(resources, self._load, self._headers, device)))


def _worker_loader(name: str | Path | JudgeSpec, spec: JudgeSpec, settings: dict[str, Any]) -> Callable[[], Judge]:
    if isinstance(name, JudgeSpec):
        return spec.load
    folder = Path(name).expanduser()
    return partial(
        _load_by_name,
        str(folder.resolve()) if name != "default" and folder.is_dir() else os.fspath(name),
        spec.identity["guideline"] if settings.get("guideline") else None,
        settings.get("image_size"),
        spec.identity["precision"],
        spec.fingerprint,
    )


def _parse_ray_option(asked: str | int) -> str | int:
    if not find_spec("ray"):
        raise InputError("--ray needs Ray: pip install ray")
    if not isinstance(asked, str) or asked.isdecimal():
        return whole(int(asked) if isinstance(asked, str) else asked, "--ray", 1, 1024)
    if asked not in ("local", "auto") and not asked.rpartition(":")[2].isdecimal():
        raise InputError(f"--ray takes local, a number of workers, auto or a cluster's HOST:PORT, not {asked!r}")
    return asked


def _load_by_name(name: str, guideline: str | None, image_size: int | None, precision: str, fingerprint: str) -> Judge:
    """Runs on a worker, whose machine keeps its models at other paths and may hold other versions of them."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "guideline.txt")).write_text(guideline or "", "utf-8")
        spec = choose_judge(name, guideline=file if guideline else None, image_size=image_size, precision=precision)
    if spec.fingerprint != fingerprint:
        raise InputError(f"its {name} is not this machine's: give every node the same relgauge and the same model")
    return spec.load()
