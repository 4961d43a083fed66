"""The exceptions with which a command stops on purpose."""

from typing import Any


class InputError(Exception):
    """Something that the user can fix. The message names the cause and what to do. Exit status 2."""


class ServiceUnavailable(InputError):
    """A model server, search engine or file host is down or overloaded, so the same call may work later. Exit status 4.

    It is an `InputError`, so that one `except` covers every failure that has a message for the user.
    """


class GateFailed(Exception):
    """The result did not pass `gate=True` or `fail_on=`. `result` is the whole result. Exit status 3."""

    def __init__(self, result: Any) -> None:
        super().__init__(result)
        self.result = result
