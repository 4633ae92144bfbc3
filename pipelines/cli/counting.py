"""The commands that work on footage: count, zones, sample."""

import json
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cpnet import DEFAULT_MODEL
from cpnet.errors import UsageError
from pipelines.cli.options import (
    MAX_SIDE,
    CamerasFile,
    Exact,
    Json,
    Model,
    RequiredCameras,
    Since,
    Until,
    finish,
    read_cameras,
    row_printer,
)

if TYPE_CHECKING:
    from cpnet.cameras.config import Cameras
    from cpnet.weights import Weights
    from pipelines.count import job

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", description="Pictures, videos, archives, folders, globs or .txt lists."),
]
NIGHTLY = "nightly"


def _duration(text: str) -> Any:
    return typer.Option(metavar="DURATION", description=text)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, description=text)


def count(
    context: typer.Context,
    sources: Sources,
    out: Annotated[str | None, typer.Option(metavar="DIR", description="Add what is new to the results there.")] = None,
    model: Model = DEFAULT_MODEL,
    every: Annotated[str | None, _duration("The interval between a video's samples.  [default: 10s]")] = None,
    cameras_file: CamerasFile = None,
    since: Since = None,
    until: Until = None,
    settle: Annotated[str, _duration("Defer files that changed more recently than this.")] = "0s",
    recount: Annotated[bool, _flag("--recount", "Redo what failed, or had another model or other settings.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "Show the work ahead, and count nothing.")] = False,
    heatmaps: Annotated[
        str | None, typer.Option(metavar="DIR", description="Write each frame with its overlay.")
    ] = None,
    points: Annotated[bool, _flag("--points", "Add head positions to each row.")] = False,
    keep_density: Annotated[bool, _flag("--keep-density", "Store a coarse map, for redrawing zones later.")] = False,
    keep_peaks: Annotated[bool, _flag("--keep-peaks", "Store each day's fullest frame, for the report.")] = False,
    exact: Exact = False,
    as_json: Json = False,
    max_side: Annotated[int | None, MAX_SIDE] = None,
    engine: Annotated[Literal["auto", "local", "ray"], typer.Option(description="auto: Ray for large jobs.")] = "auto",
    commit_every: Annotated[str, _duration("How often results are saved.")] = "30s",
    decode_timeout: Annotated[str, _duration("A file fails after this long without progress.")] = "60s",
) -> None:
    """Count the people in pictures and videos. With --out, running it again counts only what is new."""
    from cpnet.times import Window, parse_duration
    from pipelines import storage
    from pipelines.count import run
    from pipelines.count.job import Extras, Job
    from pipelines.count.preview import preview
    from pipelines.count.record import record
    from pipelines.count.summary import Summary
    from pipelines.progress import say
    from pipelines.sharing import require_lasting, require_shared
    from pipelines.table import keep_cameras_copy

    if out == "" or (out is None and (context.obj == NIGHTLY or keep_density or keep_peaks)):
        raise UsageError("give the folder for the results as --out DIR")
    cameras = read_cameras(cameras_file, every)
    window = Window.parse(since, until, cameras.display_timezone)
    settle_s, commit_s, timeout_s = (parse_duration(d).total_seconds() for d in (settle, commit_every, decode_timeout))
    if timeout_s < 1:
        raise UsageError("--decode-timeout must be at least 1s")
    models, weights = _resolve_models(model, cameras, max_side)
    extras = Extras(keep_density, points, keep_peaks, None if heatmaps is None else storage.canonical(heatmaps))
    job = Job(tuple(sources), models, cameras, window, out, exact, extras, settle_s, recount, timeout_s)
    if dry_run:
        ahead = preview(job)
        lines = list(ahead.lines(cameras.display_timezone))
        print(json.dumps(ahead.as_json(), default=datetime.isoformat) if as_json else "\n".join(lines))
        return
    for output in (out, heatmaps):
        require_lasting(output)
    if context.obj == NIGHTLY:
        require_shared(writes=[out])
    summary, started_s = Summary(), time.time()
    try:
        run.count(job, weights, run.Execution(engine, commit_s), summary, row_printer(as_json, cameras))
    except Exception as error:
        if out and not isinstance(error, UsageError):
            record(job, summary, started_s, finished=False)
        raise
    if out:
        if cameras_file:
            keep_cameras_copy(out, cameras_file)
        lines = [*summary.lines(), f"Results: {out}"]
        print(json.dumps(summary.totals() | {"model": job.model.name}) if as_json else "\n".join(lines), flush=True)
    if as_json or not out:
        say("\n".join(summary.lines()))
    if out and (summary.files > 1 or summary.frames > 1 or context.obj == NIGHTLY):
        record(job, summary, started_s, finished=True)
    finish(summary.failed + summary.partial)


def zones(
    sources: Sources,
    cameras_file: RequiredCameras,
    out: Annotated[str, typer.Option(metavar="DIR", description="It gets one picture for each camera.")],
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", description="Only this one; a loose frame is its own.")
    ] = None,
    since: Since = None,
) -> None:
    """Draw each camera's zones over one of its frames."""
    from cpnet.times import Window
    from pipelines.count.job import Job
    from pipelines.zoning import draw_zones

    cameras = read_cameras(cameras_file)
    job = Job(tuple(sources), cameras=cameras, window=Window.parse(since, None, cameras.display_timezone))
    for url in draw_zones(job, camera, out):
        print(url)


def sample(
    sources: Sources,
    out: Annotated[str, typer.Option(metavar="DIR", description="A new folder for the frames and their labels.")],
    frames: Annotated[int, typer.Option("--frames", "-n", ge=1, le=1000, metavar="N", description="How many.")] = 40,
    model: Model = DEFAULT_MODEL,
    cameras_file: CamerasFile = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Pick varied frames and write them, labelled by the model, for correction in CVAT or Label Studio."""
    from cpnet.times import Window
    from pipelines import sample as sampling
    from pipelines.count.job import Job

    cameras = read_cameras(cameras_file)
    models, weights = _resolve_models(model, cameras, None)
    job = Job(tuple(sources), models, cameras, Window.parse(since, until, cameras.display_timezone))
    written = sampling.sample(job, weights, frames, out)
    fewer = f", all that differ of the {frames} asked for" if written < frames else ""
    print(f"Wrote {written} model-labelled frames to {out}{fewer}.")


def _resolve_models(
    default: str, cameras: Cameras, max_side: int | None
) -> tuple[dict[str | None, job.Model], dict[str, Weights]]:
    """The run's model and the cameras' own, each resolved once, and their weights by name."""
    from dataclasses import replace
    from functools import cache

    from pipelines import registry
    from pipelines.count import job

    resolve = cache(registry.resolve)
    resolved = {own: resolve(own or default) for own in {None, *(camera.model for camera in cameras.named.values())}}
    weights = {w.name: replace(w, max_side=max_side or w.max_side) for w in resolved.values()}
    return {own: job.Model(w.name, weights[w.name].max_side) for own, w in resolved.items()}, weights
