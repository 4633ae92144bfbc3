"""The commands that work on stored results: results, report, rezone."""

from typing import Annotated

import typer

from cpnet.errors import UsageError
from pipelines.cli.options import CamerasFile, Json, RequiredCameras, Since, Until, read_cameras, row_printer

Results = Annotated[str, typer.Argument(metavar="DIR", description="The folder that `count --out` wrote to.")]
Only = Annotated[
    list[str] | None, typer.Option("--camera", metavar="NAME", description="Only this one; may be repeated.")
]


def results(
    folder: Results,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: CamerasFile = None,
    as_json: Json = False,
    to: Annotated[str | None, typer.Option(metavar="FILE", description="Write a .csv or .parquet file.")] = None,
) -> None:
    """Print or export counted rows. Times are UTC, or in the display zone of --cameras."""
    from cpnet.times import Window
    from pipelines.results import export, rows_of, select

    if to is not None and as_json:
        raise UsageError("give --json or --to, not both")
    if to is not None and not to.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"--to {to} must end in .csv or .parquet")
    cameras = read_cameras(cameras_file)
    with select(folder, Window.parse(since, until, cameras.display_timezone), only or []) as batches:
        if to:
            export(batches, to)
            return
        show = row_printer(as_json, cameras)
        for row in rows_of(batches):
            show(row)


def report(
    folder: Results,
    html: Annotated[str | None, typer.Option(metavar="FILE", description="Default: DIR/report.html.")] = None,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: Annotated[
        str | None, typer.Option("--cameras", metavar="FILE", description="Default: the one that the last count used.")
    ] = None,
    alert_after: Annotated[
        str | None,
        typer.Option(metavar="DURATION", description="How long a breach or an outage must last.  [default: 1m]"),
    ] = None,
    csv: Annotated[str | None, typer.Option(metavar="FILE", description="Also write the aggregates as CSV.")] = None,
    breaches: Annotated[
        str | None, typer.Option(metavar="FILE", description="Also write the breaches as JSON.")
    ] = None,
) -> None:
    """Write the report: one HTML file that opens offline."""
    from cpnet.times import Window, parse_duration
    from pipelines import storage
    from pipelines.report import analysis, exports, load, page
    from pipelines.table import CountsTable, cameras_copy, results_folder

    table = CountsTable.open_existing(folder)
    copy = cameras_copy(folder)
    cameras = read_cameras(cameras_file or (copy if storage.filesystem(copy).exists(copy) else None))
    window = Window.parse(since, until, cameras.display_timezone)
    min_s = (cameras.alert_after if alert_after is None else parse_duration(alert_after)).total_seconds()
    with load.load(table, window, only or [], list(cameras.named)) as loaded:
        findings = analysis.analyse(loaded, cameras, window, only or [], min_s)
    destination = storage.canonical(html or f"{results_folder(folder)}/report.html")
    storage.write(destination, page.render(findings, folder).encode())
    if csv:
        exports.write_aggregates(findings, csv)
    if breaches:
        exports.write_breaches(findings, breaches)
    troubled = sum(any(section.troubles.values()) for section in findings.sections)
    print(
        f"Limits exceeded: {len(exports.breaches(findings))}. Cameras dark, frozen or missing: {troubled}. "
        f"Files that failed: {findings.failed.total}."
    )
    if findings.briefer_breaches:
        print(f"Limits exceeded for under {page.lasting(min_s)}: {findings.briefer_breaches}.")
    if findings.age_s:
        print(f"The newest frame is {page.lasting(findings.age_s)} old.")
    print(f"Report: {destination}")


def rezone(folder: Results, cameras_file: RequiredCameras, since: Since = None, until: Until = None) -> None:
    """Redraw the zones of frames that were counted with --keep-density. The footage is not needed."""
    from cpnet.times import Window
    from pipelines import zoning
    from pipelines.table import keep_cameras_copy

    cameras = read_cameras(cameras_file)
    redrawn, lacking = zoning.rezone(folder, cameras, Window.parse(since, until, cameras.display_timezone))
    if not redrawn:
        raise UsageError(f"no frame of these cameras in {folder} was counted with --keep-density")
    keep_cameras_copy(folder, cameras_file)
    print(f"Redrew the zones of {redrawn:,} frames; {lacking:,} kept no density and are unchanged.")
