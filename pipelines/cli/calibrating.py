"""The commands that learn a camera and check it: calibrate, check."""

from typing import Annotated

import typer

from cpnet import DEFAULT_MODEL
from pipelines.cli.options import MAX_SIDE, CamerasFile, Engine, Every, Exact, Model, Since, Until, finish, text_option
from pipelines.cli.reporting import Only, Results


def calibrate(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE...", description="As for count; not needed with --counts.")
    ] = None,
    *,
    out: Annotated[str, text_option("DIR", "The results folder, which keeps the profiles.")],
    counts: Annotated[str | None, text_option("FILE", "A CSV of image,count, such as `check`'s page saves.")] = None,
    model: Model = DEFAULT_MODEL,
    cameras_file: CamerasFile = None,
    every: Every = None,
    since: Since = None,
    until: Until = None,
    exact: Exact = False,
    max_side: Annotated[int | None, MAX_SIDE] = None,
    engine: Engine = "auto",
) -> None:
    """Learn each camera from its own footage. With --counts, also correct it, and its stored rows."""
    from cpnet.media.times import Window
    from cpnet.runtime.hardware import keep_freed_memory
    from pipelines.calibrate.run import calibrate_cameras
    from pipelines.count import job
    from pipelines.footage.cameras_file import read_cameras
    from pipelines.logs import escaped
    from pipelines.results.cameras import display_zone
    from pipelines.results.table import CountsTable

    cameras = read_cameras(cameras_file, every)
    zone = display_zone(table, cameras_file) if (table := CountsTable.open(out)) else cameras.display_timezone
    window = Window.parse(since, until, zone)
    footage = job.Footage(tuple(sources or ()), cameras, window, cameras_file=cameras_file, every=every)
    keep_freed_memory()
    chosen = job.Model(model, exact=exact, max_side=max_side)
    outcome = calibrate_cameras(footage, out, chosen, counts=counts, execution=job.Execution(engine=engine))
    print(*map(escaped, outcome.lines()), sep="\n")
    finish(sum(not camera.is_calibrated for camera in outcome.cameras))


def check(
    folder: Results,
    html: Annotated[str, text_option("FILE", "The page to write.")],
    only: Only = None,
    frames: Annotated[int, typer.Option("--frames", "-n", ge=1, le=200, metavar="N", description="A camera.")] = 25,
) -> None:
    """Write an offline page on which a person counts a few frames, for `calibrate --counts`."""
    from pipelines.calibrate.check import write_check_page

    page = write_check_page(folder, html, only or [], frames)
    shown = [f"{number} frames of {name or 'no camera'}" for name, number in page.frames.items()]
    print(f"Wrote {page.url}, with {', '.join(shown)}.")
    if page.left_out:
        print(f"Not on it, for lack of room or of footage: {', '.join(name or 'no camera' for name in page.left_out)}.")
    print(f"Count them, save, and give that file to: cpnet calibrate --out {folder} --counts FILE")
