"""A first experiment, with nothing to prepare."""

from pathlib import Path
from typing import Annotated, cast

from relgauge.analysis.results import Comparison
from relgauge.common.errors import InputError
from relgauge.common.text import tell
from relgauge.demo_shop.shop import HARMED, K, write_shop
from relgauge.jobs.compare import compare

_MARK = ".relgauge-demo"
_TABLES = ("control", "treatment", "items", "log", "segments")


def demo(*, out: Annotated[str | Path, "a folder for the shop's files and the report"] = "relgauge-demo") -> Comparison:
    """Generate a small shop with a planted regression, and let the default judge find it."""
    folder = Path(out).expanduser()
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds files that the demo did not write: name another folder with --out")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    write_shop(folder)
    control, treatment, items, log, segments = (folder / f"{name}.csv" for name in _TABLES)
    tell(
        f"A generated shop is in {folder}. Its treatment slips sponsored bags into searches for {HARMED.lower()}.\n"
        f"This runs, in that folder:\n\n  relgauge compare control.csv treatment.csv --items items.csv --log log.csv "
        f"--segments segments.csv --k {K} --out run\n"
    )
    result = compare(control, treatment, items=items, log=log, segments=segments, k=K, out=folder / "run")
    return cast(Comparison, result)
