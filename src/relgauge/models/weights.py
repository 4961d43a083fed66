"""Finds or downloads a model's files, and hashes them. Nothing here imports torch."""

import hashlib
import json
import os
import re
from pathlib import Path

from relgauge.common.caches import FOLDERS
from relgauge.common.errors import InputError, ServiceUnavailable
from relgauge.common.files import home, replacing
from relgauge.common.text import tell

# Weights come as safetensors alone: the other formats can run code when they are loaded.
_MODEL_FILES = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SHA256 = re.compile(r"[0-9a-f]{64}")


def locate(model: str | os.PathLike[str], revision: str | None = None) -> Path:
    """The folder of a local model, or of a hub model, which is downloaded the first time only.

    A hub model's folder is named after its revision.
    """
    name = os.fspath(model)
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        return folder.resolve()
    if not _HUB_ID.fullmatch(name):
        raise InputError(f"the model {name!r} is not a folder, and not a hub id such as 'owner/model'")

    # The hub's client takes a quarter of a second to import, so finished downloads are recorded.
    from huggingface_hub.constants import HF_HUB_CACHE

    record = _record_file("download", HF_HUB_CACHE, name, revision)
    if record.exists():
        files = [Path(file) for file in json.loads(record.read_text())]
        if all(file.exists() for file in files):
            return files[0].parent
    folder = _download(name, revision)
    with replacing(record) as draft:
        draft.write_text(json.dumps([str(file) for file in model_files(folder)]))
    return folder


def weights_identity(folder: Path) -> str:
    """A hash of the model's weights, configuration and tokenizer: the same wherever the folder is copied."""
    digests = {file.name: _file_digest(file) for file in model_files(folder)}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, model_info, snapshot_download

    def snapshot(local_files_only: bool) -> Path:
        found = snapshot_download(
            name,
            revision=revision,
            allow_patterns=_MODEL_FILES,
            ignore_patterns=["*/*"],
            local_files_only=local_files_only,
        )
        return Path(str(found))

    try:
        try:
            if any((folder := snapshot(local_files_only=True)).glob("*.safetensors")):
                return folder
        except errors.LocalEntryNotFoundError:
            pass
        model_info(name, revision=revision)  # it fails at once, where a download would try again for half a minute
        tell(f"Downloading {name}, once")
        folder = snapshot(local_files_only=False)
    except errors.GatedRepoError:
        raise InputError(f"the model {name!r} is gated: accept its terms on the hub, then set HF_TOKEN") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(_not_found_message(name)) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, errors.HTTPError) as error:
        cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403, 404):
            raise InputError(_not_found_message(name)) from None
        raise ServiceUnavailable(
            f"the model {name!r} is not on this machine, and the hub cannot be reached ({type(cause).__name__}). "
            "Run again with a network, or copy the Hugging Face cache from a machine that has the model"
        ) from None
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"the model {name!r} has no weights in safetensors, the one format that is safe to load")
    return folder


def _not_found_message(name: str) -> str:
    return (
        f"there is no folder {name!r}, and the hub does not offer a model of that name. "
        "Check its spelling, or set HF_TOKEN if it is private"
    )


def model_files(folder: Path) -> list[Path]:
    return sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern) if not file.name.startswith("."))


def _file_digest(file: Path) -> str:
    target = file.resolve()
    if target.parent.name == "blobs" and _SHA256.fullmatch(target.name):
        return target.name  # the hub's cache names a large file by its hash
    status = target.stat()
    if status.st_size < 8_000_000:
        return hashlib.sha256(target.read_bytes()).hexdigest()
    record = _record_file("digest", target, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if not record.exists():
        with target.open("rb") as stream, replacing(record) as draft:
            draft.write_text(hashlib.file_digest(stream, "sha256").hexdigest())
    return record.read_text()


def _record_file(*about: object) -> Path:
    return home() / FOLDERS["model notes"] / hashlib.sha256(repr(about).encode()).hexdigest()
