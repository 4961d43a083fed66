"""Describes a fine-tuned VLM's folder without loading it. Nothing here imports torch."""

from pathlib import Path

from relgauge.common.errors import InputError
from relgauge.judges.folder import Manifest
from relgauge.judges.protocol import JudgeSpec
from relgauge.judges.vlm.config import Setup, Tuning
from relgauge.judges.vlm.spec import spec_of
from relgauge.judges.vlm.wording import Wording
from relgauge.models.devices import choose_precision
from relgauge.models.weights import locate

HEAD = Path("head", "rows.safetensors")  # the label tokens' rows of the output matrix
ADAPTER = "adapter_model.safetensors"  # as PEFT writes it
LAYERS = "layers.safetensors"  # replaces ADAPTER after full fine-tuning
OWN_BASE = "base"  # a copy of a base that is on no hub


def trained_spec(name: str, folder: Path, manifest: Manifest, precision: str | None) -> JudgeSpec:
    return spec_of(name, trained_setup(folder, manifest, precision))


def trained_setup(folder: Path, manifest: Manifest, precision: str | None) -> Setup:
    settings = manifest.settings
    changes = {"lora": folder / ADAPTER, "full": folder / LAYERS, "merged": None}[settings["method"]]
    for file in (folder / HEAD, changes):
        if file and not file.is_file():
            raise InputError(f"the judge {folder} lacks {file.relative_to(folder)}: copy its whole folder again")
    if changes is None:
        base = folder
    else:
        base = locate(manifest.base, settings["revision"]) if settings["revision"] else folder / OWN_BASE
    wording = Wording(manifest.guideline or "", settings["question"], tuple(settings["answers"]))
    tuning = Tuning(folder / HEAD, changes, settings["lora_scale"], manifest.temperature)
    return Setup(base, choose_precision(precision), manifest.image_size or 0, wording, tuning)
