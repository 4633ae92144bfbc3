"""The weights file: safetensors whose metadata says how to build and feed the network."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from safetensors import SafetensorError

from cpnet.errors import UsageError, describe
from cpnet.files import Location, read_bytes
from cpnet.network.architecture import Architecture

if TYPE_CHECKING:
    from torch import Tensor

    from cpnet.network.model import CPNet

FORMAT_VERSION = 3
BUNDLED = Path(__file__).parent / "bundled"
SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Quantisation:
    """How coarsely a model may be computed without changing its counts."""

    precision: Literal["int8", "bfloat16", "float32"] = "bfloat16"
    peaks: dict[str, list[float]] = field(default_factory=dict)
    means: dict[str, list[float]] = field(default_factory=dict)
    """For int8: by convolution, the largest magnitude that each input channel may have, and its mean."""
    gain: float = 1.0
    """For int8: what undoes the rounding's steady effect on counts."""


@dataclass(frozen=True)
class Weights:
    """A weights file, with its metadata parsed."""

    name: str
    """What results call this model: it changes whenever the weights do."""
    content: bytes
    architecture: Architecture
    max_side: int
    """The size cap of the training images, which counting applies too."""
    training: dict[str, Any]
    quantisation: Quantisation

    @cached_property
    def seen_images(self) -> frozenset[str]:
        """The digests of the images that it, or a model that it started from, was trained or validated on."""
        return frozenset(self.training.get("seen_images", ()))

    def network(self) -> "CPNet":
        """Build the network, in float32 on the CPU, ready for inference."""
        from safetensors.torch import load

        from cpnet.network.model import CPNet

        network = CPNet(self.architecture)
        try:
            tensors = load(self.content)
            network.load_state_dict(tensors)
        except (SafetensorError, RuntimeError) as error:
            raise UsageError(f"the weights of {self.name} are damaged: {describe(error)[:200]}") from error
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UsageError(f"the weights of {self.name} are damaged: some are not finite numbers")
        return network.eval()


def read_weights(reference: Location) -> Weights:
    """Read a bundled model by name, or a .safetensors file by path or URL."""
    reference = os.fspath(reference)
    bundled = {path.stem: str(path) for path in sorted(BUNDLED.glob(f"*{SUFFIX}"))}
    if reference.startswith("models:"):
        raise UsageError(f"load {reference} with mlflow.pyfunc.load_model")
    if reference not in bundled and not reference.endswith(SUFFIX):
        raise UsageError(
            f"unknown model {reference!r}: give a bundled name ({', '.join(bundled)}), a {SUFFIX} file, "
            "models:/NAME/VERSION or models:/NAME@ALIAS"
        )
    try:
        content = read_bytes(bundled.get(reference, reference))
    except OSError as error:
        raise UsageError(f"cannot read the model {reference}: {error.strerror or type(error).__name__}") from error
    return parse_weights(content, f"{Path(reference).stem}@{hashlib.sha256(content).hexdigest()[:12]}")


def parse_weights(content: bytes, name: str) -> Weights:
    """Parse and check a weights file of any released format, without importing torch."""
    try:
        # The safetensors library reads metadata only from local files; the format puts it in a JSON header.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        about = json.loads(header["__metadata__"]["cpnet"])
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{name} is not a cpnet weights file") from None
    try:
        return _described(content, name, about)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else describe(error)
        raise UsageError(f"the metadata of {name} is damaged: {cause}") from None


def _described(content: bytes, name: str, about: dict[str, Any]) -> Weights:
    if about["format"] > FORMAT_VERSION:
        raise UsageError(f"{name} was written by a newer cpnet (weights format {about['format']}); upgrade cpnet")
    if not about["training"].get("steps"):
        raise UsageError(f"{name} has not been trained, so its counts would mean nothing")
    layers: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in about["architecture"].items()
    }
    quantisation = Quantisation(**about.get("calibration", {}))  # Format 1 has none.
    return Weights(name, content, Architecture(**layers), about["max_side"], about["training"], quantisation)


def encode_weights(
    tensors: Mapping[str, "Tensor"],
    architecture: Architecture,
    max_side: int,
    training: dict[str, Any],
    quantisation: Quantisation | None = None,
) -> bytes:
    """A weights file's content. `training` says where the weights came from, and must give the `steps` taken."""
    from safetensors.torch import save

    about = {"format": FORMAT_VERSION, "architecture": asdict(architecture), "max_side": max_side, "training": training}
    about["calibration"] = asdict(quantisation or Quantisation())
    return save({name: _halved(tensor) for name, tensor in tensors.items()}, {"cpnet": json.dumps(about)})


def _halved(tensor: "Tensor") -> "Tensor":
    """Half precision, unless that overflows, as a normalisation's variance can."""
    halved = tensor.half() if tensor.is_floating_point() else tensor
    return (halved if halved.isfinite().all() else tensor).cpu().contiguous()
