"""Reads the environment variables that an engine's file uses, and redacts their values from all output."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

from relgauge.common.errors import InputError

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CRED")


class Secrets:
    def __init__(self, variables: Iterable[str], file: str) -> None:
        self._values = {name: os.environ.get(name, "").strip() for name in sorted(variables)}
        if unset := [name for name, value in self._values.items() if not value]:
            raise InputError(f"{file} uses ${{{unset[0]}}}, which is not set in the environment")
        self.settings = {name: value for name, value in self._values.items() if not _SECRET_NAME.search(name)}
        self._redactions = {value: f"${{{name}}}" for name, value in self._values.items()}
        # A short password may also be a word of the catalogue, which must not be rewritten.
        self._keys = {
            value: self._redactions[value]
            for name, value in self._values.items()
            if name not in self.settings and len(value) >= 8
        }

    def add(self, credentials: Iterable[str]) -> None:
        """Credentials that were written into the file itself, or made from the environment's."""
        self._redactions = dict.fromkeys(credentials, "***") | self._redactions

    def out_of_message(self, message: str) -> str:
        return _redact(self._redactions, message)

    def out_of_item(self, text: str) -> str:
        return _redact(self._keys, text)


def _redact(redactions: Mapping[str, str], text: str) -> str:
    for value in sorted((value for value in redactions if len(value) > 3), key=len, reverse=True):
        for spelling in (value, quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1]):
            text = text.replace(spelling, redactions[value])
    return text
