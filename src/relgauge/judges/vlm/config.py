"""Everything that is needed to load a VLM judge. Nothing here imports torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from relgauge.judges.vlm.wording import Wording
from relgauge.models.weights import weights_identity


@dataclass(frozen=True)
class Tuning:
    """What training changed in a model."""

    head: Path
    changes: Path | None  # None if they are merged into it
    lora_scale: float
    temperature: float

    def identity(self) -> dict[str, object]:
        changes = self.changes and weights_identity(self.changes.parent)
        return asdict(self) | {"head": weights_identity(self.head.parent), "changes": changes}


@dataclass(frozen=True)
class Setup:
    folder: Path
    precision: str
    image_size: int
    wording: Wording = field(default_factory=Wording)
    tuning: Tuning | None = None
