"""Starting or joining a Ray cluster, and dividing it among workers."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import ray

from relgauge.common.errors import InputError, ServiceUnavailable

Resources = dict[str, float]  # num_cpus and num_gpus


@contextmanager
def ray_cluster(where: str | int, *, use_gpus: bool = True) -> Iterator[list[Resources]]:
    """Start or join a cluster, and yield each worker's resources. A session that is already open is left open."""
    is_ours = not ray.is_initialized()
    try:
        if is_ours and isinstance(where, str) and where != "local":
            _connect(where)
        elif is_ours:
            start_local_cluster()
        nodes = [node["Resources"] | ({} if use_gpus else {"GPU": 0}) for node in ray.nodes() if node["Alive"]]
        yield divide(nodes, where if isinstance(where, int) else None)
    finally:
        if is_ours:
            ray.shutdown()


def start_local_cluster() -> None:
    """Start a cluster that listens on the loopback address, and contacts no other host."""
    with _without_outside_contact():
        ray.init(
            "local",
            resources={"TPU": 0},  # Ray would look up any TPU that it found at a cloud metadata address
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


@contextmanager
def _without_outside_contact() -> Iterator[None]:
    """Ray has no public setting for this, so two of its private names are overridden while it starts."""
    try:
        constants, node = import_module("ray._private.ray_constants"), import_module("ray._private.node").Node
        overrides = [
            # Otherwise Ray finds its own address from the route to a public DNS server, and listens there.
            (constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER, False),
            # This process asks three clouds' metadata addresses, even with the dashboard and usage statistics off.
            (node, "start_api_server", node.start_api_server, lambda *_, **__: None),
        ]
        variables = "RAY_USAGE_STATS_ENABLED", constants.ENABLE_RAY_CLUSTERS_ENV_VAR
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"relgauge cannot keep Ray {ray.__version__} from contacting other hosts ({error}), so it starts no "
            "cluster. Install ray==2.61.*, or start a cluster yourself and use --ray auto"
        ) from None
    with ExitStack() as restore:
        for owner, name, original, replacement in overrides:
            restore.callback(setattr, owner, name, original)
            setattr(owner, name, replacement)
        for name in variables:
            if name in os.environ:
                restore.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                restore.callback(os.environ.pop, name)
            os.environ[name] = "0"
        yield


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself goes on trying a wrong address for minutes
            host, _, port = address.rpartition("/")[2].rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, OverflowError, ValueError) as error:
        raise ServiceUnavailable(
            f"no Ray cluster answers at {address} ({error}). Start one, or use --ray local"
        ) from None


def divide(nodes: list[dict[str, float]], workers: int | None) -> list[Resources]:
    """Each worker's resources: by default one worker per GPU, or per node if there is no GPU."""
    with_gpus = [each for each in nodes if each.get("GPU")]
    places = [(each.get("CPU", 0) / each["GPU"], 1) for each in with_gpus for _ in range(int(each["GPU"]))]
    places = places or [(each["CPU"], 0) for each in nodes if each.get("CPU")]
    if not places:
        raise InputError("the Ray cluster has no node with a CPU or a GPU to give: start its workers first")
    workers = workers or len(places)
    per_place = math.ceil(workers / len(places))
    # Every worker asks for the same resources, so that Ray can place it on any node.
    cpus, gpus = (min(amounts) / per_place for amounts in zip(*places, strict=True))
    return [{"num_cpus": _grantable(cpus), "num_gpus": _grantable(gpus)}] * workers


def _grantable(amount: float) -> float:
    """Ray grants whole units, or a fraction of one unit."""
    return math.floor(amount) or math.floor(amount * 1000) / 1000
