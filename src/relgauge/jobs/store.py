"""See, prune and merge the label store and the caches."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from relgauge.common import caches, options
from relgauge.common.database import STORE_FILE
from relgauge.common.errors import InputError
from relgauge.common.files import home
from relgauge.judges.maintenance import StoreContents, StoreMaintenance
from relgauge.models import feature_cache as features


def store(
    action: Annotated[
        Literal["show", "prune", "merge"], "prune empties the caches, or drops the labels of the judges that you name"
    ] = "show",
    *others: Annotated[str | Path, "for merge: other RELGAUGE_HOME folders, or their label files"],
    judge: Annotated[Sequence[str], "for prune: drop the labels of the judges with these ids or names"] = (),
    unused_days: Annotated[int | None, "for prune: drop the labels of judges not used for this many days"] = None,
) -> StoreContents:
    """Show the stored labels and the caches, prune them, or merge in another machine's labels.

    People's labels, runs, trained judges and validations are never pruned.
    """
    names, limit = [judge] if isinstance(judge, str) else judge, caches.limit_bytes()
    options.one_of(action, "the action", "show", "prune", "merge")
    options.not_both(judge=names or None, **{"unused-days": unused_days})
    if bool(others) != (action == "merge"):
        raise InputError("`store merge` takes the folders to merge, and no other action takes any")
    if (names or unused_days is not None) and action != "prune":
        raise InputError("--judge and --unused-days are for `store prune`")
    added = dropped = None
    with closing(StoreMaintenance()) as labels:
        if others:
            added = sum(labels.merge(Path(other).expanduser()) for other in others)
        elif unused_days is not None:
            dropped = labels.drop(labels.unused_for(options.whole(unused_days, "--unused-days", 1)))
        elif names:
            dropped = labels.drop(labels.named(names))
        elif action == "prune":
            labels.forget_images()
            caches.empty()
            with closing(features.Features("")) as cached:
                cached.clear()
        judges = labels.judges()
    sizes = {kind: sum(file.size for file in caches.cached(kind)) for kind in caches.FOLDERS}
    sizes["features"] = _database_bytes(features.FILE)
    return StoreContents(str(home()), judges, _database_bytes(STORE_FILE), sizes, round(limit), added, dropped)


def _database_bytes(name: str) -> int:
    return sum(file.stat().st_size for file in home().glob(f"{name}*"))
