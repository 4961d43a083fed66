"""Starting or joining a Ray cluster, and dividing it among workers."""

import logging
import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray._private import node, ray_constants

from relgauge.common.errors import InputError

Share = dict[str, float]  # num_cpus and num_gpus


@contextmanager
def joined(where: str | int) -> Iterator[list[Share]]:
    """One share for each worker. A session that the caller has already opened is used, and left open."""
    is_ours = not ray.is_initialized()
    try:
        if is_ours and isinstance(where, str) and where != "local":
            _connect(where)
        elif is_ours:
            start_private()
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]
        yield divide(nodes, where if isinstance(where, int) else None)
    finally:
        if is_ours:
            ray.shutdown()


def start_private() -> None:
    """A cluster that listens on the loopback address, and contacts no other host."""
    settings = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, settings),
        # Otherwise Ray finds its own address by a route to a public DNS server, and listens there.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # This process asks three clouds' metadata addresses, even with the dashboard and usage statistics off.
        patch.object(node.Node, "start_api_server"),
    ):
        ray.init(
            "local",
            resources={"TPU": 0},  # a TPU that it found would be looked up at such an address too
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself goes on trying a wrong address for minutes
            host, _, port = address.rpartition("/")[2].rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, OverflowError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}). Start one, or use --ray local") from None


def divide(nodes: list[dict[str, float]], workers: int | None) -> list[Share]:
    """A worker for each GPU, or with no GPU for each node. More workers than that share them."""
    with_gpus = [each for each in nodes if each.get("GPU")]
    places = [(each.get("CPU", 0) / each["GPU"], 1) for each in with_gpus for _ in range(int(each["GPU"]))]
    places = places or [(each["CPU"], 0) for each in nodes if each.get("CPU")]
    if not places:
        raise InputError("the Ray cluster has no node with a CPU or a GPU to give: start its workers first")
    workers = workers or len(places)
    crowd = math.ceil(workers / len(places))
    # Equal shares fit wherever Ray puts them.
    cpus, gpus = (min(amounts) / crowd for amounts in zip(*places, strict=True))
    return [{"num_cpus": _grantable(cpus), "num_gpus": _grantable(gpus)}] * workers


def _grantable(amount: float) -> float:
    """Ray gives whole units, or a part of one."""
    return math.floor(amount) or math.floor(amount * 1000) / 1000
