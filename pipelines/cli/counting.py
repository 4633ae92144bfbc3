"""The commands that work on footage: count, zones, sample."""

import json
import sys
from contextlib import nullcontext
from datetime import datetime
from typing import Annotated, Any

import typer

from cpnet import DEFAULT_MODEL
from pipelines.cli.options import (
    MAX_SIDE,
    CamerasFile,
    Device,
    Engine,
    Every,
    Exact,
    Json,
    Model,
    NoBlur,
    Since,
    Until,
    finish,
    text_option,
    using,
)

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", description="Pictures, videos, archives, folders, globs or .txt lists."),
]
NIGHTLY = "nightly"


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, description=text)


def count(
    context: typer.Context,
    sources: Sources,
    *,
    out: Annotated[str | None, text_option("DIR", "Add what is new to the results there.")] = None,
    model: Model = DEFAULT_MODEL,
    every: Every = None,
    cameras_file: CamerasFile = None,
    since: Since = None,
    until: Until = None,
    settle: Annotated[str, text_option("DURATION", "Defer files that changed more recently than this.")] = "0s",
    recount: Annotated[bool, _flag("--recount", "Redo what failed, or had another model or other settings.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "Show the work ahead, and count nothing.")] = False,
    heatmaps: Annotated[str | None, text_option("DIR", "Write each frame with its overlay.")] = None,
    points: Annotated[bool, _flag("--points", "Add head positions to each row.")] = False,
    keep_density: Annotated[bool, _flag("--keep-density", "Store a coarse map, for redrawing zones later.")] = False,
    keep_peaks: Annotated[bool, _flag("--keep-peaks", "Store pictures of peaks and breaches.")] = False,
    no_blur: NoBlur = False,
    no_calibrate: Annotated[bool, _flag("--no-calibrate", "Neither learn nor apply cameras' profiles.")] = False,
    exact: Exact = False,
    as_json: Json = False,
    max_side: Annotated[int | None, MAX_SIDE] = None,
    engine: Engine = "auto",
    device: Device = "auto",
    commit_every: Annotated[str, text_option("DURATION", "How often results are saved.")] = "30s",
    decode_timeout: Annotated[str, text_option("DURATION", "A file fails after this long without progress.")] = "60s",
) -> None:
    """Count the people in pictures and videos. With --out, running it again counts only what is new."""
    from cpnet.media.times import parse_duration
    from cpnet.runtime.hardware import keep_freed_memory
    from pipelines.cli.printing import row_printer
    from pipelines.count import job, preview, record, run

    nightly = context.obj == NIGHTLY
    kept = {
        "points": points,
        "keep_density": keep_density,
        "keep_peaks": keep_peaks,
        "calibrate": not no_calibrate,
        "blur": not no_blur,
    }
    output = job.Output((out or "") if nightly else out, recount=recount, heatmaps=heatmaps, **kept)
    with using(device), record.kept_log(out) if nightly and out and not dry_run else nullcontext():
        footage = job.Footage.select(
            *sources, cameras=cameras_file, every=every, since=since, until=until, settle=settle
        )
        commit_s, timeout_s = (parse_duration(text).total_seconds() for text in (commit_every, decode_timeout))
        execution = job.Execution(engine=engine, commit_every_s=commit_s, decode_timeout_s=timeout_s, nightly=nightly)
        chosen, zone = job.Model(model, exact=exact, max_side=max_side), footage.cameras.display_timezone
        if dry_run:
            ahead = preview.preview(job.Job(footage, output, execution), chosen)
            print(json.dumps(ahead.as_json(), default=datetime.isoformat) if as_json else "\n".join(ahead.lines(zone)))
            return
        keep_freed_memory()
        try:
            summary = run.count_archive(footage, output, chosen, execution, row_printer(as_json, zone))
        finally:
            # A night on which there was nothing to count needs its alerts most.
            if nightly and out and not isinstance(sys.exception(), KeyboardInterrupt):
                from pipelines.report.alerts import notify_after_count

                notify_after_count(out, cameras_file)
    if out:
        lines = [*summary.lines(), f"Results: {out}"]
        print(json.dumps(summary.totals() | {"model": summary.model}) if as_json else "\n".join(lines), flush=True)
    if as_json or not out:
        print(*summary.lines(), sep="\n", file=sys.stderr)
    finish(summary.files.failed + summary.files.partial)


def zones(
    sources: Sources,
    out: Annotated[str, text_option("DIR", "It gets the editor, and one picture for each camera.")],
    cameras_file: CamerasFile = None,
    camera: Annotated[str | None, text_option("NAME", "Only this one; a loose frame is its own.")] = None,
    since: Since = None,
    model: Model = DEFAULT_MODEL,
    no_blur: NoBlur = False,
) -> None:
    """Draw each camera's zones over one of its frames, and write an offline page to edit them on."""
    from pipelines.count.job import Footage
    from pipelines.frames.zone_pictures import draw_zones

    for url in draw_zones(Footage.select(*sources, cameras=cameras_file, since=since), camera, out, model, not no_blur):
        print(url)


def sample(
    sources: Sources,
    out: Annotated[str, text_option("DIR", "A new folder for the frames and their labels.")],
    frames: Annotated[int, typer.Option("--frames", "-n", ge=1, le=1000, metavar="N", description="How many.")] = 40,
    model: Model = DEFAULT_MODEL,
    cameras_file: CamerasFile = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Pick varied frames and write them, labelled by the model, for correction in CVAT or Label Studio."""
    from pipelines.count import job
    from pipelines.frames.prelabelling import prelabel

    footage = job.Footage.select(*sources, cameras=cameras_file, since=since, until=until)
    written = prelabel(footage, job.Model(model), frames, out)
    fewer = f", all that differ of the {frames} asked for" if written < frames else ""
    print(f"Wrote {written} model-labelled frames to {out}{fewer}.")
