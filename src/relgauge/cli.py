"""The command line. Each command's options are read from its function's signature, so the two cannot differ."""

import argparse
import atexit
import gc
import inspect
import io
import os
import re
import sys
from argparse import SUPPRESS
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import relgauge
from relgauge.common.errors import GateFailed, InputError, ServiceUnavailable
from relgauge.common.result import Result
from relgauge.common.signatures import Group, Option, options_of
from relgauge.common.text import tell

BAD_INPUT = 2
GATE_FAILED = 3
UNAVAILABLE = 4
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. With no `argv`, the process exists only for this command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a cp1252 console cannot show every query
    if argv is not None:
        return _run(*parse(argv))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin, and slow Polars down
    # Searching the libraries' objects for garbage, again and again as they are imported, only slows the start.
    gc.disable()
    command, options = parse(sys.argv[1:])
    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # or Triton reports its objects as leaks
    return _run(command, options)


def _run(command: str, options: dict[str, Any]) -> int:
    job, as_json = getattr(relgauge, command), options.pop("json", False)
    status = 0
    try:
        result: Result = job(*_take_positionals(job, options), **options)
    except GateFailed as failure:
        result, status = failure.result, GATE_FAILED
    except (InputError, OSError) as error:
        tell(f"relgauge {command}: {_message(error)}")
        return UNAVAILABLE if isinstance(error, ServiceUnavailable) else BAD_INPUT
    except KeyboardInterrupt:
        tell(f"relgauge {command}: interrupted")
        return INTERRUPTED
    try:
        print(result.to_json() if as_json else result, flush=True)
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try the same write again as it exits
        if not isinstance(error, BrokenPipeError):  # the reader, such as `head`, closed the pipe on purpose
            tell(f"relgauge {command}: cannot print the result: {error.strerror}")
            return status or BAD_INPUT
    return status


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the arguments that were given."""
    command = _program_parser().parse_args(words[:1]).command
    job = getattr(relgauge, command)
    parser, options = _command_parser(command, job), options_of(job)
    given = vars(parser.parse_intermixed_args(words[1:]))
    if options and not options[0].keyword and not given[options[0].name]:
        # As in `compare --labels labels.csv a.csv b.csv`, a list took the command's own files too.
        ended = _with_lists_ended(words[1:], options, given.get("columns", ()))
        given = vars(parser.parse_intermixed_args(ended))
    if lacking := [o.name.upper() for o in options if o.required and not o.keyword and given[o.name] is None]:
        parser.error(f"the following arguments are required: {', '.join(lacking)}")
    return command, given


def _with_lists_ended(words: Sequence[str], options: list[Option], columns: Sequence[str]) -> list[str]:
    """Write each list as `--flag=value` words, so that the words after it are the command's own arguments.

    A list of label files ends before its first file of another kind. Any other list ends before its first file.
    """
    lists = {option.flag: option for option in options if option.keyword and option.takes_many}
    rest, ended = list(words), []
    while rest:
        if (option := lists.get(word := rest.pop(0))) is None:
            ended.append(word)
            continue
        ended.append(f"{word}={rest.pop(0)}")
        while rest and not rest[0].startswith("-"):
            is_last = len(rest) == 1 or rest[1].startswith("-")
            is_file = os.path.lexists(rest[0]) or re.match(r"\w+://", rest[0])
            if (is_last or not _holds_labels(rest[0], columns)) if option.takes_path else is_file:
                break
            ended.append(f"{word}={rest.pop(0)}")
    return ended


def _holds_labels(name: str, columns: Sequence[str]) -> bool:
    """An arm can have labels too, but also has a rank, and its score is no label."""
    from relgauge.tables.shapes import ARM, LABELS
    from relgauge.tables.table import open_table

    if not Path(name).is_file():  # a pipe can be read only once
        return False
    with suppress(InputError):
        label = open_table(name, LABELS, columns).theirs["label"]
        return label.lower() != "score" and not open_table(name, ARM, columns).has("rank")
    return False


def _message(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("relgauge", version("relgauge"))
        parser.exit()


class _Once(argparse.Action):
    """An option with one value. argparse would let a second value replace the first silently."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, _: Any = None) -> None:
        if (earlier := getattr(given, self.dest, value)) != value:
            raise argparse.ArgumentError(self, f"takes one value, and was given both {earlier} and {value}")
        setattr(given, self.dest, value)


def _program_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="relgauge", description=relgauge.__doc__, suggest_on_error=True)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in relgauge.COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return parser


def _command_parser(command: str, job: Callable[..., Result]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"relgauge {command}", description=inspect.getdoc(job), argument_default=SUPPRESS, allow_abbrev=False
    )
    groups = {group: parser.add_argument_group(group) for group in Group}
    usage = ["%(prog)s"]
    for option in options_of(job):
        name, settings = option.name.upper(), _settings(option)
        if option.keyword:
            settings.setdefault("action", _Once)
            (groups[option.group] if option.group else parser).add_argument(option.flag, **settings)
            if option.types == [bool]:  # to switch off what relgauge.toml switches on
                parser.add_argument(f"--no-{option.flag[2:]}", dest=option.name, action="store_false", help=SUPPRESS)
            usage += [f"{option.flag} {name}"] * option.required
        elif option.variadic:
            parser.add_argument(option.name, nargs="*", default=[], metavar=name, help=settings["help"])
            usage.append(f"[{name} ...]")
        else:
            default = None if option.required else option.parameter.default
            parser.add_argument(option.name, nargs="?", default=default, metavar=name, **settings)
            usage.append(name if option.required else f"[{name}]")
    add = groups[Group.INPUT].add_argument
    add("--config", action=_Once, metavar="FILE", help="defaults for these options (default: ./relgauge.toml)")
    add("--no-config", dest="config", action="store_false", help="ignore relgauge.toml")
    groups[Group.OUTPUT].add_argument("--json", action="store_true", help="print the result as JSON")
    parser.usage = " ".join([*usage, "[options]"])
    return parser


def _settings(option: Option) -> dict[str, Any]:
    """argparse's arguments for an option."""
    default, purpose = option.parameter.default, option.help
    if default is not False and default not in (None, (), option.parameter.empty):
        purpose += f" (default: {default})"
    settings: dict[str, Any] = {"help": purpose.replace("%", "%%")}
    if option.types == [bool]:
        return settings | {"action": "store_true"}
    if option.types in ([int], [float]):
        return settings | {"type": option.types[0]}
    if option.takes_many and option.keyword:
        return settings | {"nargs": "+", "action": "extend"}
    return settings | {"choices": option.choices}


def _take_positionals(job: Callable[..., Result], given: dict[str, Any]) -> list[Any]:
    values: list[Any] = []
    for option in options_of(job):
        if not option.keyword:
            values += given.pop(option.name) if option.variadic else [given.pop(option.name)]
    return values
