"""Weights that others have published, from the hub or from a folder."""

import hashlib
import os
from functools import cache
from pathlib import Path

from cpnet.errors import CpnetError, UsageError, describe
from cpnet.scoped import with_variables

FILE = "model.safetensors"
DINOV2_REPOSITORY = "facebook/dinov2-small"
DINOV2_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
DINOV2_FOLDER = "CPNET_DINOV2"


def hub_file(repository: str, remedy: str) -> str:
    """The path of a repository's weights, downloaded to the hub's cache on first use."""
    with with_variables({"HF_HUB_DISABLE_TELEMETRY": "1"}):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, FILE), str):
        return cached
    try:
        return hf_hub_download(repository, FILE)
    except Exception as error:  # A download that breaks off raises the HTTP client's own errors.
        raise CpnetError(
            f"cannot fetch {repository} from huggingface.co; without a network, {remedy} ({describe(error)})"
        ) from error


def dinov2_file() -> str:
    """The path of DINOv2's weights, which are the very ones that our models were trained on."""
    remedy = f"set {DINOV2_FOLDER} to a folder that holds {DINOV2_REPOSITORY}'s {FILE}"
    folder = os.environ.get(DINOV2_FOLDER)
    path = Path(folder, FILE).expanduser() if folder else Path(hub_file(DINOV2_REPOSITORY, remedy))
    if not path.is_file():
        raise UsageError(f"there is no {path}; {remedy}")
    if _sha256(path, path.stat().st_mtime_ns) != DINOV2_SHA256:
        # In the hub's cache it is a link, which would be made again to the same damaged file.
        cause = f"is damaged or of another model: its SHA-256 is not {DINOV2_SHA256}"
        raise UsageError(f"{path.resolve()} {cause}; delete it, and fetch it again")
    return str(path)


@cache
def _sha256(path: Path, modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
