"""The options that set up a judge, shared by every command that labels pairs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from relgauge.tables.source import Source

if TYPE_CHECKING:
    from relgauge.judges.protocol import JudgeSpec
    from relgauge.labelling.labeller import Labeller


@dataclass(frozen=True)
class JudgeOptions:
    """To add a judge option, add a field here and use it in `open`. Any job with a parameter of that name passes it."""

    guideline: str | Path | None = None
    image_size: int | None = None
    precision: str | None = None
    ray: str | int | None = None
    headers: Sequence[str] = ()
    columns: Sequence[str] = ()

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """The judge options among a job's arguments. Call it as `JudgeOptions.pick(locals())`."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    @contextmanager
    def open(self, judge: "str | Path | JudgeSpec | None", items: Source) -> Iterator["Labeller"]:
        """A labeller for this judge (None means the default one) and this catalogue."""
        # Imported here, so that a run on a table of labels does not pay for the image and model libraries.
        from relgauge.judges.distributed.spec import chosen_judge
        from relgauge.labelling.labeller import Labeller

        settings = {"guideline": self.guideline, "image_size": self.image_size, "precision": self.precision}
        with (
            chosen_judge(judge or "default", ray=self.ray, **settings) as spec,
            Labeller(spec, items, columns=self.columns, headers=self.headers) as labeller,
        ):
            yield labeller
