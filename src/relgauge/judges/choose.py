"""Turn the value of --judge into a `JudgeSpec`. Nothing here imports torch."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from relgauge.common.errors import InputError
from relgauge.images.fetching import is_url
from relgauge.judges.default.spec import default_spec
from relgauge.judges.folder import is_trained, trained_spec
from relgauge.judges.protocol import JudgeSpec
from relgauge.models.weights import locate


def choose_judge(
    name: str | os.PathLike[str] | JudgeSpec,
    *,
    guideline: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    precision: str | None = None,
    request_fields: Sequence[str] | Mapping[str, Any] = (),
    offline: bool = False,
) -> JudgeSpec:
    """`name` is "default", a hub id, a folder or a URL; from Python, also a judge of your own.

    With `offline`, no request is sent to a server judge.
    """
    if request_fields and not (isinstance(name, str) and is_url(name)):
        raise InputError("--request-fields is for a judge behind a server: give --judge URL")
    if isinstance(name, JudgeSpec):
        return name
    name = os.fspath(name)
    if (path := trained_folder(name)) or name == "default":
        if guideline is not None or image_size is not None:
            raise InputError(
                f"the judge {name} is already trained, so it takes no --guideline and no --image-size. "
                "Those options are for an untrained VLM, a server, and `train`"
            )
        return trained_spec(name, path, precision) if path else default_spec(precision)

    text = None if guideline is None else read_guideline(Path(guideline))
    if is_url(name):
        from relgauge.judges.server.spec import server_spec

        if precision is not None:
            raise InputError("--precision is for a judge on this machine: a server's is set where it is started")
        return server_spec(name, text, image_size, request_fields, offline=offline)
    _require_vision(name, locate(name))
    from relgauge.judges.vlm.spec import vlm_spec

    return vlm_spec(name, guideline=text, image_size=image_size, precision=precision)


def trained_folder(name: str) -> Path | None:
    """The folder of a judge that `train` wrote, if that is what the name means."""
    path = Path(name).expanduser()
    return path.resolve() if name != "default" and is_trained(path) else None


def read_guideline(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"--guideline takes a text file, and that one cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise InputError(f"the guideline {path} is not UTF-8 text: save it as that") from None
    if not text:
        raise InputError(f"the guideline {path} is empty")
    return text


def _require_vision(name: str, folder: Path) -> None:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (FileNotFoundError, ValueError):
        raise InputError(f"{name} is neither a trained judge nor a transformers model: it has no config.json") from None
    if "vision_config" not in config:
        raise InputError(
            f"{name} is a {config.get('model_type', 'text')} model that cannot look at images and answer. "
            "--judge takes default, an image-text model such as Qwen/Qwen3-VL-2B-Instruct, or what `train` wrote"
        )
