"""The command line. Each command's options are read from its function's signature, so the two cannot differ."""

import argparse
import inspect
import io
import sys
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import relgauge
from relgauge.common.errors import GateFailed, InputError, ServiceUnavailable
from relgauge.common.result import Result
from relgauge.common.text import tell

BAD_INPUT = 2
GATE_FAILED = 3
UNAVAILABLE = 4
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a cp1252 console cannot show every query
    command, options = parse(sys.argv[1:] if argv is None else argv)
    job, as_json = getattr(relgauge, command), options.pop("json", False)
    status = 0
    try:
        result: Result = job(*_take_positionals(job, options), **options)
    except GateFailed as failure:
        result, status = failure.result, GATE_FAILED
    except (InputError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        tell(f"relgauge {command}: {f'{error.filename}: {error.strerror}' if named else error}")
        return UNAVAILABLE if isinstance(error, ServiceUnavailable) else BAD_INPUT
    except KeyboardInterrupt:
        tell(f"relgauge {command}: interrupted")
        return INTERRUPTED
    print(result.to_json() if as_json else result)
    return status


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the arguments that were given."""
    command = _program_parser().parse_args(words[:1]).command
    job = getattr(relgauge, command)
    parser = _command_parser(command, job)
    return command, vars(parser.parse_intermixed_args(words[1:]))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("relgauge", version("relgauge"))
        parser.exit()


class _Once(argparse.Action):
    """An option with one value. argparse would let a second value replace the first without a word."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, _: Any = None) -> None:
        if (earlier := getattr(given, self.dest, value)) != value:
            raise argparse.ArgumentError(self, f"takes one value, and was given both {earlier} and {value}")
        setattr(given, self.dest, value)


def _program_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="relgauge", description=relgauge.__doc__)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in relgauge.COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return parser


def _command_parser(command: str, job: Callable[..., Result]) -> argparse.ArgumentParser:
    from relgauge.jobs.options import Group

    parser = argparse.ArgumentParser(prog=f"relgauge {command}", description=inspect.getdoc(job), allow_abbrev=False)
    groups = {group: parser.add_argument_group(group) for group in Group}
    usage = ["%(prog)s"]
    for name, parameter in inspect.signature(job).parameters.items():
        kind, purpose, *group = get_args(parameter.annotation)
        required = parameter.default is parameter.empty
        if not required and parameter.default is not False and parameter.default not in (None, ()):
            purpose += f" (default: {parameter.default})"
        settings = _value_settings(kind) | {"help": purpose.replace("%", "%%")}
        if parameter.kind is parameter.KEYWORD_ONLY:
            flag = f"--{name.replace('_', '-')}"
            section = groups[group[0]] if group else parser
            section.add_argument(flag, required=required, default=argparse.SUPPRESS, **{"action": _Once} | settings)
            usage += [f"{flag} {name.upper()}"] * required
        elif parameter.kind is parameter.VAR_POSITIONAL:
            parser.add_argument(name, nargs="*", default=[], metavar=name.upper(), help=settings["help"])
            usage.append(f"[{name.upper()} ...]")
        elif required:
            parser.add_argument(name, metavar=name.upper(), **settings)
            usage.append(name.upper())
        else:
            parser.add_argument(name, metavar=name.upper(), nargs="?", default=parameter.default, **settings)
            usage.append(f"[{name.upper()}]")
    groups[Group.OUTPUT].add_argument("--json", action="store_true", help="print the result as JSON")
    parser.usage = " ".join([*usage, "[options]"])
    return parser


def _value_settings(kind: Any) -> dict[str, Any]:
    members = [m for m in (get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]) if m is not NoneType]
    if members == [bool]:
        return {"action": "store_true"}
    if members in ([int], [float]):
        return {"type": members[0]}
    if get_origin(members[0]) is Literal:
        return {"choices": get_args(members[0])}
    if any(get_origin(member) is Sequence for member in members):
        return {"nargs": "+", "action": "extend"}
    return {}


def _take_positionals(job: Callable[..., Result], options: dict[str, Any]) -> list[Any]:
    values: list[Any] = []
    for name, parameter in inspect.signature(job).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            values += options.pop(name)
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            values.append(options.pop(name))
    return values
