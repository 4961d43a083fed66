"""Whole processes, timed in turn."""

import os
import socket
import subprocess
import time
from collections.abc import Sequence


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def timed(command: Sequence[object]) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and output."""
    started = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1e6, output


def fastest(commands: dict[str, Sequence[object]], repeats: int) -> dict[str, tuple[float, float, str]]:
    rounds = [{name: timed(command) for name, command in commands.items()} for _ in range(repeats)]
    return {name: min(one[name] for one in rounds) for name in commands}
