"""See, prune and merge the label store and the caches."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from relgauge import options
from relgauge.errors import InputError
from relgauge.files import home
from relgauge.judges import features, images
from relgauge.judges.store import FILE
from relgauge.judges.upkeep import StoredJudge, Upkeep
from relgauge.report.numbers import counted
from relgauge.report.terminal import table
from relgauge.result import Result
from relgauge.tables.shapes import listed

_PARTS = {"labels": FILE, "images": images.FOLDER, "features": features.FILE}


@dataclass(frozen=True, repr=False)
class Stored(Result):
    home: str
    judges: list[StoredJudge]
    bytes: dict[str, int]
    labels_added: int
    labels_dropped: int

    def summary(self) -> str:
        rows = [(each.id, each.name, each.precision or "", each.last_used, f"{each.labels:,}") for each in self.judges]
        sizes = ", ".join(f"{name} {size / 1e6:,.1f} MB" for name, size in self.bytes.items())
        changes = {"Added": self.labels_added, "Dropped": self.labels_dropped}
        return "\n".join(
            [
                *(f"{change} {counted(count, 'label')}." for change, count in changes.items() if count),
                f"{self.home}: {sizes}",
                table([("Id", "Judge", "Precision", "Last used", "Labels"), *rows], left=4) if rows else "No labels.",
            ]
        )


def store(
    action: Annotated[
        Literal["show", "prune", "merge"], "prune empties the caches, or drops the labels named"
    ] = "show",
    *others: Annotated[str | Path, "for merge: other RELGAUGE_HOME folders, or their label files"],
    judge: Annotated[Sequence[str], "for prune: drop the labels of the judges with these ids or names"] = (),
    unused_days: Annotated[int | None, "for prune: drop the labels of judges not used for this many days"] = None,
) -> Stored:
    """Show the stored labels and the caches, prune them, or take in another machine's labels.

    People's labels, runs, trained judges and validations are never touched.
    """
    names = [judge] if isinstance(judge, str) else judge
    options.one_of(action, "the action", "show", "prune", "merge")
    if bool(others) != (action == "merge"):
        raise InputError("`store merge` takes the folders to merge, and no other action takes any")
    if (names or unused_days is not None) and action != "prune":
        raise InputError("--judge and --unused-days are for `store prune`")
    with closing(Upkeep()) as kept:
        added = sum(kept.merge(Path(other).expanduser()) for other in others)
        kept.drop(dropped := _chosen(kept.judges(), names, unused_days))
        judges = kept.judges()
    if action == "prune" and not names and unused_days is None:
        with closing(features.Features("")) as cached:
            cached.clear()
        if (home() / images.FOLDER).exists():
            shutil.rmtree(home() / images.FOLDER)
    sizes = {part: _size(name) for part, name in _PARTS.items()}
    return Stored(str(home()), judges, sizes, added, sum(each.labels for each in dropped))


def _chosen(judges: list[StoredJudge], names: Sequence[str], unused_days: int | None) -> list[StoredJudge]:
    options.not_both(judge=names or None, **{"unused-days": unused_days})
    if unused_days is not None:
        days = options.whole(unused_days, "--unused-days", 1)
        return [each for each in judges if (date.today() - date.fromisoformat(each.last_used)).days >= days]
    if unknown := [name for name in names if not any(name in (each.id, each.name) for each in judges)]:
        raise InputError(f"the store has no labels of {listed(unknown)}: `relgauge store` lists its judges")
    return [each for each in judges if each.id in names or each.name in names]


def _size(name: str) -> int:
    files = [*home().glob(f"{name}*"), *home().glob(f"{name}/*/*")]
    return sum(file.stat().st_size for file in files if file.is_file())
