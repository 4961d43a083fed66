"""Tells a search team whether a ranking change helped or harmed relevance."""

from typing import TYPE_CHECKING, Any

from relgauge.common.errors import GateFailed, InputError, ServiceUnavailable

if TYPE_CHECKING:
    from relgauge.jobs.annotate import annotate as annotate
    from relgauge.jobs.audit import audit as audit
    from relgauge.jobs.collect import collect as collect
    from relgauge.jobs.compare import compare as compare
    from relgauge.jobs.correct import correct as correct
    from relgauge.jobs.demo import demo as demo
    from relgauge.jobs.evaluate import evaluate as evaluate
    from relgauge.jobs.export import export as export
    from relgauge.jobs.history import history as history
    from relgauge.jobs.label import label as label
    from relgauge.jobs.power import power as power
    from relgauge.jobs.sample import sample as sample
    from relgauge.jobs.store import store as store
    from relgauge.jobs.train import train as train
    from relgauge.jobs.validate import validate as validate
    from relgauge.jobs.view import view as view

COMMANDS = {
    "demo": "run an experiment on a small generated shop",
    "compare": "say whether a ranking change helped or harmed relevance",
    "evaluate": "score one ranker, or rank several on a leaderboard",
    "history": "show the runs in a folder over time",
    "label": "grade query and item pairs from 1 to 5",
    "sample": "draw a stratified sample of queries from a log",
    "power": "find the smallest effect that a size can detect, or the size for an effect",
    "train": "fit a judge to your own labels",
    "validate": "measure how far judges agree with people",
    "audit": "draw the pairs of a run for people to label",
    "annotate": "label an audit, or any pairs, in a browser",
    "view": "explore a run's queries and results in a browser",
    "correct": "correct a run's verdict by people's labels",
    "collect": "replay queries against a search engine",
    "export": "write labels or queries for another tool",
    "store": "show, prune or merge the stored labels and the caches",
}

__all__ = ["GateFailed", "InputError", "ServiceUnavailable"]
__all__ += COMMANDS


def __getattr__(name: str) -> Any:
    # A command is imported on first use, so that no command pays for another's libraries.
    if name in COMMANDS:
        from relgauge.jobs.config import with_config

        return globals().setdefault(name, with_config(name, COMMANDS))
    raise AttributeError(f"module 'relgauge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
