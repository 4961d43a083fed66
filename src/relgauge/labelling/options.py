"""The options that set up a judge, shared by every command that labels pairs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from relgauge.common.errors import InputError
from relgauge.judges.usage import Price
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
    device: str | None = None
    ray: str | int | None = None
    request_fields: Sequence[str] | Mapping[str, Any] = ()
    reasons: bool = False
    price: str | float | None = None
    dry_run: bool = False
    headers: Sequence[str] = ()
    columns: Sequence[str] = ()

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """The judge options among a job's arguments. Call it as `JudgeOptions.pick(locals())`."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    @contextmanager
    def open(self, judge: str | Path | JudgeSpec | None, items: Source) -> Iterator[Labeller]:
        """A labeller for this judge (None means the default one) and this catalogue."""
        # Imported here, so that a run on a table of labels does not pay for the image and model libraries.
        from relgauge.judges.distributed.spec import chosen_judge
        from relgauge.labelling.labeller import Labeller

        price, ray = None if self.price is None else Price.parse(self.price), None if self.dry_run else self.ray
        with chosen_judge(
            judge or "default",
            guideline=self.guideline,
            image_size=self.image_size,
            precision=self.precision,
            device=self.device,
            ray=ray,
            request_fields=self.request_fields,
            offline=self.dry_run,
        ) as spec:
            if self.reasons and not spec.gives_reasons:
                raise InputError(
                    f"--reasons needs a judge that writes text, and {spec.name}{' on Ray' * bool(ray)} does not. "
                    "Use a server's URL, or a VLM that is not fine-tuned"
                )
            in_process = ray is None and isinstance(judge or "default", str | Path)
            with Labeller(
                spec, items, columns=self.columns, headers=self.headers, price=price, in_process=in_process
            ) as labeller:
                yield labeller
