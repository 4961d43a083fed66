"""See, prune and merge the label store and the caches."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from relgauge.common import caches, options
from relgauge.common.database import STORE_FILE
from relgauge.common.errors import InputError
from relgauge.common.files import home
from relgauge.common.numbers import counted
from relgauge.common.result import Result
from relgauge.common.text import table
from relgauge.judges.maintenance import StoredJudge, StoreMaintenance
from relgauge.models import feature_cache as features


@dataclass(frozen=True, repr=False)
class Stored(Result):
    home: str
    judges: list[StoredJudge]
    label_bytes: int
    cache_bytes: dict[str, int]
    cache_limit: int
    labels_added: int | None  # by a merge
    labels_dropped: int | None  # by a prune

    def summary(self) -> str:
        changes = {"Added": self.labels_added, "Dropped": self.labels_dropped}
        parts = ", ".join(f"{name} {_size(size)}" for name, size in self.cache_bytes.items() if size)
        lines = [
            *(f"{change} {counted(count, 'label')}." for change, count in changes.items() if count is not None),
            f"Folder  {self.home}",
            f"Caches  {_size(sum(self.cache_bytes.values()))} of {_size(self.cache_limit)}{parts and ': '}{parts}",
            f"Labels  {sum(judge.labels for judge in self.judges):,} in {_size(self.label_bytes)}",
        ]
        rows = [
            (each.id, each.name, each.precision or "", each.last_used, each.validated or "no", f"{each.labels:,}")
            for each in self.judges
        ]
        if rows:
            lines += ["", table([("Id", "Judge", "Precision", "Last used", "Validated", "Labels"), *rows], left=5)]
        return "\n".join(lines)


def store(
    action: Annotated[
        Literal["show", "prune", "merge"], "prune empties the caches, or drops the labels named"
    ] = "show",
    *others: Annotated[str | Path, "for merge: other RELGAUGE_HOME folders, or their label files"],
    judge: Annotated[Sequence[str], "for prune: drop the labels of the judges with these ids or names"] = (),
    unused_days: Annotated[int | None, "for prune: drop the labels of judges not used for this many days"] = None,
) -> Stored:
    """Show the stored labels and the caches, prune them, or take in another machine's labels.

    People's labels, runs, trained judges and validations are never pruned.
    """
    names, limit = [judge] if isinstance(judge, str) else judge, caches.limit_bytes()
    options.one_of(action, "the action", "show", "prune", "merge")
    options.not_both(judge=names or None, **{"unused-days": unused_days})
    if bool(others) != (action == "merge"):
        raise InputError("`store merge` takes the folders to merge, and no other action takes any")
    of_labels = bool(names) or unused_days is not None
    if of_labels and action != "prune":
        raise InputError("--judge and --unused-days are for `store prune`")
    added = dropped = None
    with closing(StoreMaintenance()) as kept:
        if others:
            added = sum(kept.merge(Path(other).expanduser()) for other in others)
        elif of_labels:
            chosen = _named(kept.judges(), names) if unused_days is None else _unused(kept.judges(), unused_days)
            kept.drop(chosen)
            dropped = sum(each.labels for each in chosen)
        elif action == "prune":
            kept.forget_images()
            caches.empty()
            with closing(features.Features("")) as cached:
                cached.clear()
        judges = kept.judges()
    sizes = {kind: sum(file.size for file in caches.cached(kind)) for kind in caches.FOLDERS}
    sizes["features"] = _database_bytes(features.FILE)
    return Stored(str(home()), judges, _database_bytes(STORE_FILE), sizes, round(limit), added, dropped)


def _unused(judges: list[StoredJudge], days: int) -> list[StoredJudge]:
    days = options.whole(days, "--unused-days", 1)
    return [each for each in judges if (date.today() - date.fromisoformat(each.last_used)).days > days]


def _named(judges: list[StoredJudge], names: Sequence[str]) -> list[StoredJudge]:
    """Labels cost hours, so a name that several judges have had drops none of them."""
    chosen = set()
    for name in names:
        found = [each for each in judges if name in (each.id, each.name) and each.labels]
        if not found:
            raise InputError(f"the store has no labels of {name!r}: `relgauge store` lists its judges")
        if len(found) > 1:
            ids = " ".join(each.id for each in found)
            raise InputError(f"{len(found)} stored judges are named {name!r}: give the ids to drop, out of {ids}")
        chosen.update(found)
    return list(chosen)


def _database_bytes(name: str) -> int:
    return sum(file.stat().st_size for file in home().glob(f"{name}*"))


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
