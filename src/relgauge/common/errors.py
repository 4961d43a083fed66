"""The two ways in which a command stops on purpose."""

from typing import Any


class InputError(Exception):
    """Something that the user can fix. The message names the cause and the way on."""


class GateFailed(Exception):
    """`gate=True` was asked for and the experiment did not pass. `result` is the whole result."""

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result
