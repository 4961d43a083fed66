"""An engine's configuration file: the request to send for each query, and where the response has its hits."""

import base64
import json
import os
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import httpx

from relgauge.common.errors import InputError
from relgauge.engines.hits import HitReader
from relgauge.engines.presets import ALIASES, PRESETS, complete_request
from relgauge.engines.secrets import Secrets
from relgauge.engines.template import OTHER_TOOLS_QUERY, SLOT, Row, filled
from relgauge.tables.formats.encoding import as_utf8
from relgauge.tables.formats.json_files import parse_json
from relgauge.tables.shapes import listed

type EngineFile = str | os.PathLike[str] | Mapping[str, Any]

_REQUEST = {"url": str, "method": str, "params": dict, "headers": dict, "body": dict | list}
_LOGIN = {"username": str, "password": str}
_ANSWER = {"hits": str, "id": str, "fields": dict}
_KEYS: dict[str, Any] = {"engine": str, **_REQUEST, **_LOGIN, "verify": bool | str, **_ANSWER}


class Engine:
    def __init__(self, file: EngineFile, k: int) -> None:
        self.name = "the engine's settings" if isinstance(file, Mapping) else str(file)
        settings = _checked(_load(file, self.name), self.name)
        self.k, self.dialect = k, ALIASES.get(settings["engine"], settings["engine"])
        self.verify: bool | str = settings.get("verify", True)
        self._template = _request_template(settings, self.dialect)

        slots = list(SLOT.finditer(json.dumps(self._template, ensure_ascii=False)))
        self.fields = sorted({slot["field"] for slot in slots} - {None, "k"})
        in_url = {slot["field"] for slot in SLOT.finditer(self._template["url"])}
        self.url_fields = [name for name in self.fields if name in in_url - {"query"}]
        if "query" not in self.fields:
            raise InputError(f"{self.name} never uses the query. Write {{{{query}}}} where its text goes")
        self.secrets = Secrets({slot["variable"] for slot in slots} - {None}, self.name)
        self.reader = HitReader(settings, self.dialect, self.name)
        self.identity = json.dumps([settings, self.secrets.settings, k], sort_keys=True)

        example = self.request(dict.fromkeys(self.fields, "0"))  # so that errors in the file show before any request
        credentials = [value.rpartition(" ")[2] for name, value in example.headers.items() if _is_credential(name)]
        self.secrets.add([*credentials, example.url.password, settings.get("password", "")])
        self.host = self.secrets.out_of_message(example.url.netloc.decode())

    def parts(self, row: Row) -> Any:
        parts = filled(self._template, {**row, "k": str(self.k)}, self.dialect)
        if self.dialect == "algolia" and "body" in parts:
            for search in parts["body"].get("requests", [parts["body"]]):
                if isinstance(search.get("params"), dict):
                    search["params"] = str(httpx.QueryParams(search["params"])).replace("+", "%20")
        return parts

    def request(self, row: Row) -> httpx.Request:
        parts = self.parts(row)
        try:
            url = httpx.URL(parts["url"])
            if url.scheme not in ("http", "https") or not url.host:
                raise httpx.InvalidURL("it must start with http:// or https://")
            headers = httpx.Headers({"user-agent": "relgauge", "accept": "application/json", "accept-encoding": "gzip"})
            if "username" in parts or url.username:
                login = f"{parts.get('username', url.username)}:{parts.get('password', url.password)}"
                headers["authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
            headers.update({name: str(value) for name, value in parts.get("headers", {}).items()})
            method = parts.get("method", "POST" if "body" in parts else "GET")
            # Not built by a client, which would carry one search's cookies, and so its A/B bucket, into the next.
            url = url.copy_merge_params(parts["params"]) if parts["params"] else url
            return httpx.Request(method, url, headers=headers, json=parts.get("body"))
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError(f"{self.name} gives no valid request: {self.secrets.out_of_message(str(error))}") from None


def _is_credential(header: str) -> bool:
    return any(word in header for word in ("auth", "key", "token", "cookie", "secret"))


def _load(file: EngineFile, name: str) -> Any:
    if isinstance(file, Mapping):
        text = json.dumps(dict(file))
    elif not Path(file).expanduser().is_file():
        raise InputError("--engine names no file. It takes a TOML file with the engine's url and request")
    else:
        text = as_utf8(Path(file).expanduser().read_bytes(), name).decode(errors="replace")
    text = OTHER_TOOLS_QUERY.sub("{{query}}", text)
    if text.lstrip().startswith("{"):
        return parse_json(text, name)
    try:
        return json.loads(json.dumps(tomllib.loads(text), default=str))  # TOML has dates, and JSON does not
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}") from None


def _checked(settings: dict[str, Any], name: str) -> dict[str, Any]:
    if isinstance(settings.get("body"), str):
        try:
            settings["body"] = parse_json(settings["body"], f"{name}: body")
        except InputError as error:
            raise InputError(f'{error}. A placeholder stands in quotes, as in "{{{{query}}}}"') from None
    if unknown := settings.keys() - _KEYS.keys():
        raise InputError(f"{name} has the unknown key {listed(sorted(unknown))}. The keys are {', '.join(_KEYS)}")
    if wrong := [key for key, value in settings.items() if not isinstance(value, _KEYS[key])]:
        raise InputError(f"{name}: {wrong[0]} cannot be a {type(settings[wrong[0]]).__name__}")
    settings["engine"] = settings.get("engine", "").lower()
    if settings["engine"] not in PRESETS | ALIASES or "url" not in settings:
        raise InputError(f"{name} needs a url, and engine = one of {listed(PRESETS | ALIASES)}")
    if settings["engine"] != "json":
        body, batch = settings.get("body", {}), getattr(PRESETS.get(settings["engine"]), "batch", None)
        searches = body.get(batch, [body]) if isinstance(body, dict) else None
        if not (isinstance(searches, list) and searches and all(isinstance(search, dict) for search in searches)):
            raise InputError(f"{name}: body must be a JSON object with a search in it")
        if len(searches) > 1 and not ("federation" in body or body.get("union") or "hits" in settings):
            raise InputError(f'{name} sends several searches at once. Keep one, or add hits = "results[0].hits"')
    return settings


def _request_template(settings: dict[str, Any], dialect: str) -> dict[str, Any]:
    template = {key: deepcopy(settings[key]) for key in (*_REQUEST, *_LOGIN) if key in settings}
    # The URL's own parameters need the same escapes as the others.
    template["url"], _, pairs = settings["url"].partition("?")
    template["params"] = parse_qs(pairs, keep_blank_values=True) | settings.get("params", {})
    complete_request(template, dialect)
    return template
