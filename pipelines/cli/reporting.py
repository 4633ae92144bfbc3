"""The commands that work on stored results: results, report, rezone."""

from typing import Annotated

import typer

from cpnet.errors import UsageError
from pipelines.cli.options import CamerasFile, Json, RequiredCameras, Since, Until, text_option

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
    to: Annotated[str | None, text_option("FILE", "Write a .csv or .parquet file.")] = None,
) -> None:
    """Print or export counted rows. Times are UTC, or in the display zone of --cameras."""
    from pipelines.cli.printing import row_printer
    from pipelines.footage.cameras_file import read_cameras
    from pipelines.results.exports import export
    from pipelines.results.query import read_results, rows_of

    if to is not None and as_json:
        raise UsageError("give --json or --to, not both")
    if to is not None and not to.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"--to {to} must end in .csv or .parquet")
    zone = read_cameras(cameras_file).display_timezone
    batches = read_results(folder, since=since, until=until, only=only or [], timezone=zone)
    if to:
        export(batches, to)
        return
    show = row_printer(as_json, zone)
    for row in rows_of(batches):
        show(row)


def report(
    folder: Results,
    html: Annotated[str | None, text_option("FILE", "Default: DIR/report.html.")] = None,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: Annotated[
        str | None, typer.Option("--cameras", metavar="FILE", description="Default: the one that the last count used.")
    ] = None,
    alert_after: Annotated[
        str | None,
        text_option("DURATION", "How long a breach or an outage must last.  [default: 1m]"),
    ] = None,
    csv: Annotated[str | None, text_option("FILE", "Also write the aggregates as CSV.")] = None,
    breaches: Annotated[str | None, text_option("FILE", "Also write the breaches as JSON.")] = None,
) -> None:
    """Write the report: one HTML file that opens offline."""
    from pipelines.report.build import build_report

    options = {"since": since, "until": until, "alert_after": alert_after, "csv": csv, "breaches": breaches}
    print(*build_report(folder, html, only=only or [], cameras=cameras_file, **options).lines(), sep="\n")


def rezone(folder: Results, cameras_file: RequiredCameras, since: Since = None, until: Until = None) -> None:
    """Redraw the zones of frames that were counted with --keep-density. The footage is not needed."""
    from pipelines.results.rezone import rezone

    redrawn, lacking = rezone(folder, cameras_file, since, until)
    print(f"Redrew the zones of {redrawn:,} frames; {lacking:,} kept no density and are unchanged.")
