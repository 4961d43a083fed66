"""Options to jobs. A command's options are read from its function's signature, so the two cannot differ."""

import argparse
import inspect
import sys
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import relgauge
from relgauge.common.errors import GateFailed, InputError
from relgauge.common.result import Result
from relgauge.common.text import tell

BAD_INPUT = 2
GATE_FAILED = 3
INTERRUPTED = 130


def parse(words: Sequence[str]) -> tuple[str, dict[str, Any]]:
    command = _program_parser().parse_args(words[:1]).command
    return command, vars(_command_parser(command, getattr(relgauge, command)).parse_intermixed_args(words[1:]))


def main(argv: Sequence[str] | None = None) -> int:
    command, options = parse(sys.argv[1:] if argv is None else argv)
    job, as_json = getattr(relgauge, command), options.pop("json")
    status = 0
    try:
        result: Result = job(*_take_positionals(job, options), **options)
    except GateFailed as failure:
        result, status = failure.result, GATE_FAILED
    except (InputError, OSError) as error:
        tell(f"relgauge {command}: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        tell(f"relgauge {command}: interrupted")
        return INTERRUPTED
    print(result.to_json() if as_json else result)
    return status


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("relgauge", version("relgauge"))
        parser.exit()


def _program_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="relgauge", description=relgauge.__doc__)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in relgauge.COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return parser


def _command_parser(command: str, job: Callable[..., Result]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"relgauge {command}", description=inspect.getdoc(job), allow_abbrev=False)
    for name, parameter in inspect.signature(job).parameters.items():
        kind, purpose = get_args(parameter.annotation)
        required = parameter.default is parameter.empty
        settings: dict[str, Any] = _value_settings(kind) | {"help": purpose.replace("%", "%%")}
        if not required and parameter.default not in (None, (), False):
            settings["help"] += f" (default: {parameter.default})".replace("%", "%%")
        if parameter.kind is parameter.VAR_POSITIONAL:
            parser.add_argument(name, nargs="*", default=[], metavar=name.upper(), help=settings["help"])
            continue
        if not required:
            settings["default"] = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
        if parameter.kind is parameter.KEYWORD_ONLY:
            parser.add_argument(f"--{name.replace('_', '-')}", required=required, **settings)
        else:
            settings |= {} if required else {"nargs": "?"}
            parser.add_argument(name, metavar=name.upper(), **settings)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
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
