"""relgauge.toml: defaults for the options of every command, on the command line and in Python alike."""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from relgauge.common.errors import InputError
from relgauge.common.options import FROM_CONFIG
from relgauge.common.result import Result
from relgauge.common.signatures import Option, options_of
from relgauge.common.text import collected_notices, notice

FILE = "relgauge.toml"
type Values = dict[str, Any]

# These names mean different things in different commands, so a top-level key does not reach them all.
_ONLY_FOR = {"out": ("compare", "evaluate"), "size": (), "rate": (), "market": (), "show": ()}
_NOT_FOR = {
    "items": "collect",
    "judge": "store",
    "scale": "correct",
    "precision": "train",
    "gate": "validate",
    "seed": "audit",
}
# Mutually exclusive options. If the caller gives one, the file's value for the other is ignored.
_ALTERNATIVES = (
    ("judge", "judged"),
    ("sample", "log"),
    ("budget", "mde"),
    ("until", "mde"),
    ("mde", "size"),
    ("gate", "fail_on"),
    ("interests", "topics"),
    ("show", "out"),
    ("judge", "unused_days"),
)
_ABOUT_ONE_JUDGE = ("validation", "judge_error", "judged_scale", "request_fields", "price", "image_size", "precision")
_NAME_OR_PATH = ("judge", "base", "interests")
_MAY_HOLD_SECRETS = ("headers", "request_fields")


def job(command: str) -> Callable[..., Result]:
    return getattr(import_module(f"relgauge.jobs.{command}"), command)


def with_config(command: str, commands: Collection[str]) -> Callable[..., Result]:
    """The command's function, with `config=`: the file to take defaults from, or False for none."""
    function = job(command)

    @functools.wraps(function)
    def configured(*arguments: Any, config: str | os.PathLike[str] | bool | None = None, **given: Any) -> Result:
        file = _find(config)
        stated = {} if file is None else _unless_overruled(_read(file, command, commands), given)
        options = {option.name: option for option in options_of(function)}
        if lacking := [
            o.flag for name, o in options.items() if o.required and o.keyword and name not in stated | given
        ]:
            raise InputError(f"give {' and '.join(lacking)}")
        if file is None or not stated:
            return function(*arguments, **given)
        values = {name: _resolve_path(value, options[name], file) for name, value in stated.items()} | given
        if "columns" in stated and "columns" in given:
            values["columns"] = stated["columns"] + _entries(given["columns"])
        shown = {name: _without_secrets(name, value) for name, value in stated.items()}
        token = FROM_CONFIG.set({"file": file.name, "options": shown})
        try:
            with collected_notices():
                notice(f"From {file.name}: {'; '.join(f'{name} = {_in_words(v)}' for name, v in shown.items())}.")
                return function(*arguments, **values)
        finally:
            FROM_CONFIG.reset(token)

    configured.__module__ = "relgauge"  # where pickle finds it
    return configured


def _find(config: str | os.PathLike[str] | bool | None) -> Path | None:
    if config is None or isinstance(config, bool):
        return Path(FILE) if config is not False and os.path.lexists(FILE) else None
    return Path(config).expanduser()


def _read(file: Path, command: str, commands: Collection[str]) -> Values:
    """The file's values for this command. Every key is checked, so that a typo shows at once."""
    try:
        document = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
    sections = {name: document.pop(name) for name in commands if isinstance(document.get(name), dict)}
    shared, own = {}, {}
    for name, value in _keys(document, str(file)):
        # Checking a command imports it, so try this one first, and then `compare`, which has the most options.
        places = dict.fromkeys([command, "compare", *commands])
        taker = next((place for place in places if _reaches(name, place)), None)
        if taker is None:
            raise InputError(_unknown(name, value, file, commands))
        checked = _checked(value, _keywords(taker)[name], str(file))
        if taker == command:
            shared[name] = checked
    for section, table in sections.items():
        place, known = f"{file}, [{section}]", _keywords(section)
        for name, value in _keys(table, place):
            if name not in known:
                raise InputError(f"{place}: `relgauge {section}` has no option {name}{_suggestion(name, known)}")
            checked = _checked(value, known[name], place)
            if section == command:
                own[name] = checked
    shared = _unless_overruled(shared, own)
    return shared | own | {name: shared[name] + own[name] for name in ["columns"] if name in shared and name in own}


def _keys(table: Values, place: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if (name := key.replace("-", "_")) != key and name in table:
            raise InputError(f"{place} has both {key} and {name}, which are one option")
        yield name, value


@functools.cache
def _keywords(command: str) -> dict[str, Option]:
    return {option.name: option for option in options_of(job(command)) if option.keyword}


def _reaches(name: str, command: str) -> bool:
    return command in _ONLY_FOR.get(name, [command]) and _NOT_FOR.get(name) != command and name in _keywords(command)


def _unknown(name: str, value: Any, file: Path, commands: Collection[str]) -> str:
    if takers := [f"[{command}]" for command in commands if name in _keywords(command)]:
        return f"{file}: {name} belongs to one command. Put it under {' or '.join(takers)}"
    known = {*commands, *(option for command in commands for option in _keywords(command))}
    what = "no command or option" if isinstance(value, dict) else "no option"
    return f"{file}: there is {what} {name}{_suggestion(name, known)}"


def _suggestion(name: str, known: Collection[str]) -> str:
    return next((f". Did you mean {close}?" for close in difflib.get_close_matches(name, known, 1)), "")


def _checked(value: Any, option: Option, place: str) -> Any:
    if option.name == "columns" and isinstance(value, str | dict):
        value = _entries(value)
    if not option.accepts(value):
        raise InputError(
            f"{place}: {option.name} takes {option.expected}, not {_without_secrets(option.name, value)!r}"
        )
    return [value] if option.takes_many and isinstance(value, str) else value


def _entries(columns: Any) -> list[str]:
    """Columns in any of their forms, as one `ours=yours` each."""
    if isinstance(columns, dict):
        return [f"{ours}={','.join(map(str, v)) if isinstance(v, list) else v}" for ours, v in columns.items()]
    texts = [columns] if isinstance(columns, str) else columns or []
    return [entry.strip() for text in texts for entry in re.split(r",(?=\s*\w+=)", text)]


def _unless_overruled(stated: Values, given: Values) -> Values:
    """The options of `stated` that `given` neither overrides nor conflicts with."""
    chosen = {name for name, value in given.items() if value is not None and value is not False}
    overruled = {*given} | {name for pair in _ALTERNATIVES if chosen.intersection(pair) for name in pair}
    if {"judge", "judged"} & {*stated} & overruled and _judges(stated) != _judges(given):
        overruled |= {*_ABOUT_ONE_JUDGE}
    if (
        ("judged" in chosen and "judge" not in chosen)
        or _judges(given) == ["default"]
        or given.get("base") == "default"
    ):
        overruled |= {"guideline", "reasons", "image_size"}  # only a generative judge takes these
    left = {name: value for name, value in stated.items() if name not in overruled}
    if "columns" in stated and given.get("columns"):
        renamed = {entry.partition("=")[0] for entry in _entries(given["columns"])}
        if others := [entry for entry in _entries(stated["columns"]) if entry.partition("=")[0] not in renamed]:
            left["columns"] = others
    return left


def _judges(values: Values) -> list[str]:
    named = [value for name in ("judge", "judged") if (value := values.get(name)) is not None]
    return [str(judge) for value in named for judge in (value if isinstance(value, list | tuple) else [value])]


def _resolve_path(value: Any, option: Option, file: Path) -> Any:
    """A relative path starts at the file's folder."""
    if isinstance(value, list):
        return [_resolve_path(member, option, file) for member in value]
    if not option.takes_path or not isinstance(value, str) or "://" in value or file.parent == Path():
        return value
    path = file.parent / Path(value).expanduser()
    return value if option.name in _NAME_OR_PATH and (value == "default" or not path.exists()) else str(path)


def _without_secrets(name: str, value: Any) -> Any:
    if name in _MAY_HOLD_SECRETS:
        return "(not shown)"
    if isinstance(value, list):
        return [_without_secrets(name, member) for member in value]
    return re.sub(r"(?<=://)[^/]*@|\?[^#]*", "", value) if isinstance(value, str) and "://" in value else value


def _in_words(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value).lower() if value is True else str(value)
