"""Training in several processes, as `torchrun` and `accelerate launch` start them."""

import os
from typing import Any

from relgauge.models.devices import choose_device


def are_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_first() -> bool:
    return not are_several() or os.environ.get("RANK", "0") == "0"


def join() -> Any:
    """Accelerate's state: this process's device and its place among the others."""
    from accelerate import PartialState

    return PartialState(cpu=choose_device().type == "cpu")
