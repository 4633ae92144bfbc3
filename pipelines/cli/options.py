"""Options and exit statuses that several commands share."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal

import typer

from cpnet.errors import UsageError
from cpnet.scoped import with_variables
from cpnet.settings import DEVICE

UNFINISHED, BAD_USAGE, SOME_FAILED, NEEDS_ATTENTION = 1, 2, 3, 4

REFERENCES = "A bundled name, a .safetensors file, models:/NAME/VERSION or models:/NAME@ALIAS."
Model = Annotated[str, typer.Option(metavar="REF", description=REFERENCES)]
Exact = Annotated[bool, typer.Option("--exact", description="Plain float32 PyTorch: slower, and the reference.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(envvar=DEVICE, description="auto: a GPU if one is up, and works.")
]
NoBlur = Annotated[bool, typer.Option("--no-blur", description="Leave heads in pictures as they are.")]
Json = Annotated[bool, typer.Option("--json", description="Print JSON.")]
MAX_SIDE = typer.Option(ge=64, le=16384, metavar="PIXELS", description="Shrink larger images to this long side.")
MOMENT = "2025-01-10, 2025-01-10T08:30+01:00, or 3d for three days ago"
Since = Annotated[str | None, typer.Option(metavar="TIME", description=f"Only from this time on: {MOMENT}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", description="Only before this time.")]
CAMERAS = typer.Option("--cameras", metavar="FILE", description="The cameras file (YAML).")
CamerasFile = Annotated[str | None, CAMERAS]
Engine = Annotated[Literal["auto", "local", "ray"], typer.Option(description="auto: Ray for large jobs.")]
Every = Annotated[
    str | None, typer.Option(metavar="DURATION", description="The interval between a video's samples.  [default: 10s]")
]
RequiredCameras = Annotated[str, CAMERAS]


def text_option(metavar: str, description: str) -> Any:
    """Declare an option that takes a value."""
    return typer.Option(metavar=metavar, description=description)


def using(device: str) -> AbstractContextManager[None]:
    """Have every model of the block run on that kind of device."""
    from cpnet.runtime.hardware import gpu_fault
    from pipelines.cluster.environment import ray_address

    # A cluster's head needs no GPU of its own.
    if device == "cuda" and not ray_address() and (fault := gpu_fault()):
        raise UsageError(f"--device cuda cannot be had: {fault}")
    return with_variables({DEVICE: device})


def finish(failures: int) -> None:
    """Exit with status 3 if any input failed."""
    if failures:
        raise typer.Exit(SOME_FAILED)
