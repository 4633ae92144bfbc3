"""The commands that work on footage: count, and results."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cpnet.errors import UsageError
from pipelines.cli.options import MAX_SIDE, Exact, Json, Model, finish

if TYPE_CHECKING:
    from cpnet.cameras.config import Cameras

MAX_CAMERAS_BYTES = 8 * 2**20
MOMENT = "2025-01-10, 2025-01-10T08:30+01:00, or 3d for three days ago"
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only from this time on: {MOMENT}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Only before this time.")]
CamerasFile = Annotated[str | None, typer.Option("--cameras", metavar="FILE", help="The cameras file (YAML).")]


def _duration(text: str) -> Any:
    return typer.Option(metavar="DURATION", help=text)


def count(
    context: typer.Context,
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Pictures, videos, archives, folders, globs or .txt lists of them."),
    ],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Add what is new to the results there.")] = None,
    model: Model = "cpnet",
    every: Annotated[str | None, _duration("The interval between a video's samples.  [default: 10s]")] = None,
    cameras_file: CamerasFile = None,
    since: Since = None,
    until: Until = None,
    settle: Annotated[str, _duration("Defer files that changed more recently than this.")] = "0s",
    recount: Annotated[
        bool, typer.Option("--recount", help="Count again what failed, or had another model or other settings.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the work ahead, and count nothing.")] = False,
    exact: Exact = False,
    as_json: Json = False,
    max_side: Annotated[int | None, MAX_SIDE] = None,
    engine: Annotated[Literal["auto", "local", "ray"], typer.Option(help="auto: Ray for over 64 frames.")] = "auto",
    commit_every: Annotated[str, _duration("How often results are saved.")] = "30s",
    decode_timeout: Annotated[str, _duration("A file fails after this long without progress.")] = "60s",
) -> None:
    """Count the people in pictures and videos. With --out, running it again counts only what is new."""
    from cpnet.times import Window, parse_duration
    from pipelines import registry
    from pipelines.count import run
    from pipelines.count.job import Job
    from pipelines.count.preview import preview
    from pipelines.count.record import record
    from pipelines.count.summary import Summary
    from pipelines.progress import say

    if out == "" or (out is None and context.obj == "nightly"):
        raise UsageError("give the folder for the results as --out DIR")
    cameras = _read_cameras(cameras_file, every)
    window = Window.parse(since, until, cameras.display_timezone)
    settle_s, commit_s, timeout_s = (parse_duration(d).total_seconds() for d in (settle, commit_every, decode_timeout))
    if timeout_s < 1:
        raise UsageError("--decode-timeout must be at least 1s")
    weights = registry.resolve(model)
    side = max_side or weights.max_side
    job = Job(tuple(sources), weights.name, side, exact, out, cameras, window, settle_s, recount, timeout_s)
    if dry_run:
        ahead = preview(job)
        lines = list(ahead.lines(cameras.display_timezone))
        print(json.dumps(ahead.as_json(), default=datetime.isoformat) if as_json else "\n".join(lines))
        return
    summary, started_s = Summary(), time.time()
    try:
        run.count(job, weights, run.Execution(engine, commit_s), summary, _printer(as_json, cameras))
    except Exception as error:
        if out and not isinstance(error, UsageError):
            record(job, summary, started_s, finished=False)
        raise
    if out:
        lines = [*summary.lines(), f"Results: {out}"]
        print(json.dumps(summary.totals() | {"model": job.model}) if as_json else "\n".join(lines), flush=True)
    if as_json or not out:
        say("\n".join(summary.lines()))
    if out and (summary.files > 1 or summary.frames > 1 or context.obj == "nightly"):
        record(job, summary, started_s, finished=True)
    finish(summary.failed + summary.partial)


def results(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder that `count --out` wrote to.")],
    since: Since = None,
    until: Until = None,
    camera: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this camera; may be repeated.")] = None,
    cameras_file: CamerasFile = None,
    as_json: Json = False,
    to: Annotated[str | None, typer.Option(metavar="FILE", help="Write a .csv or .parquet file.")] = None,
) -> None:
    """Print or export counted rows. Times are UTC, or in the cameras file's display zone."""
    from cpnet.times import Window
    from pipelines.results import export, rows_of, select

    if to is not None and as_json:
        raise UsageError("give --json or --to, not both")
    if to is not None and not to.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"--to {to} must end in .csv or .parquet")
    cameras = _read_cameras(cameras_file, None)
    with select(folder, Window.parse(since, until, cameras.display_timezone), camera or []) as batches:
        if to:
            export(batches, to)
            return
        show = _printer(as_json, cameras)
        for row in rows_of(batches):
            show(row)


def _read_cameras(file: str | None, every: str | None) -> "Cameras":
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


def _printer(as_json: bool, cameras: "Cameras") -> Callable[[dict[str, Any]], None]:
    from pipelines.results import TablePrinter, json_line

    return (lambda row: print(json_line(row))) if as_json else TablePrinter(cameras.display_timezone)
