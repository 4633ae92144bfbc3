"""Options and exit statuses that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cpnet.errors import UsageError

if TYPE_CHECKING:
    from cpnet.cameras.config import Cameras

UNFINISHED, BAD_USAGE, SOME_FAILED = 1, 2, 3
MAX_CAMERAS_BYTES = 8 * 2**20

REFERENCES = "A bundled name, a .safetensors file, models:/NAME/VERSION or models:/NAME@ALIAS."
Model = Annotated[str, typer.Option(metavar="REF", description=REFERENCES)]
Exact = Annotated[bool, typer.Option("--exact", description="Plain float32 PyTorch: slower, and the reference.")]
Json = Annotated[bool, typer.Option("--json", description="Print JSON.")]
MAX_SIDE = typer.Option(ge=64, le=16384, metavar="PIXELS", description="Shrink larger images to this long side.")
MOMENT = "2025-01-10, 2025-01-10T08:30+01:00, or 3d for three days ago"
Since = Annotated[str | None, typer.Option(metavar="TIME", description=f"Only from this time on: {MOMENT}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", description="Only before this time.")]
CAMERAS = typer.Option("--cameras", metavar="FILE", description="The cameras file (YAML).")
CamerasFile = Annotated[str | None, CAMERAS]
RequiredCameras = Annotated[str, CAMERAS]


def finish(failures: int) -> None:
    if failures:
        raise typer.Exit(SOME_FAILED)


def read_cameras(file: str | None, every: str | None = None) -> Cameras:
    from cpnet.cameras.config import DEFAULT_EVERY, Camera, Cameras, parse_cameras, parse_every
    from pipelines import storage

    interval = None if every is None else parse_every(every)
    if file is None:
        return Cameras(Camera(every=interval or DEFAULT_EVERY))
    url = storage.canonical(file)
    if not storage.filesystem(url).isfile(url):
        raise UsageError(f"the cameras file {file} does not exist")
    if storage.filesystem(url).size(url) > MAX_CAMERAS_BYTES:
        raise UsageError(f"{file} is over the limit of {MAX_CAMERAS_BYTES // 2**20} MiB for a cameras file")
    return parse_cameras(storage.read(url), file, interval)


def row_printer(as_json: bool, cameras: Cameras) -> Callable[[dict[str, Any]], None]:
    from pipelines.results import TablePrinter, json_line

    return (lambda row: print(json_line(row))) if as_json else TablePrinter(cameras.display_timezone)
