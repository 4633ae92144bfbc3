"""The commands that work on stored results: results, report, status, clip, rezone."""

import json
from datetime import UTC, datetime
from typing import Annotated

import typer

from cpnet.errors import UsageError
from pipelines.cli.options import NEEDS_ATTENTION, Json, NoBlur, RequiredCameras, Since, Until, finish, text_option

Results = Annotated[str, typer.Argument(metavar="DIR", description="The folder that `count --out` wrote to.")]
Only = Annotated[
    list[str] | None, typer.Option("--camera", metavar="NAME", description="Only this one; may be repeated.")
]
KeptCameras = Annotated[
    str | None, typer.Option("--cameras", metavar="FILE", description="Default: the one that the last count used.")
]
AlertAfter = Annotated[str | None, text_option("DURATION", "How long a breach or an outage must last.  [default: 1m]")]


def results(
    folder: Results,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: KeptCameras = None,
    by: Annotated[str | None, text_option("DURATION", "A row for each place and each 15m, 1h or 1d.")] = None,
    as_json: Json = False,
    to: Annotated[str | None, text_option("FILE", "Write a .csv or .parquet file.")] = None,
) -> None:
    """Print or export counted rows, or their means and peaks by period."""
    from cpnet.runtime.hardware import keep_freed_memory
    from pipelines.cli.printing import print_periods, row_printer
    from pipelines.report.periods import read_periods
    from pipelines.results.cameras import display_zone
    from pipelines.results.exports import export
    from pipelines.results.query import read_results, rows_of, with_local_time
    from pipelines.results.table import CountsTable

    if to is not None and as_json:
        raise UsageError("give --json or --to, not both")
    if to is not None and not to.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"--to {to} must end in .csv or .parquet")
    if by is not None:
        keep_freed_memory()
        batches = read_periods(folder, by, since=since, until=until, only=only or [], cameras=cameras_file)
        export(batches, to) if to else print_periods(batches, as_json)
        return
    zone = display_zone(CountsTable.open_existing(folder), cameras_file)
    batches = read_results(folder, since=since, until=until, only=only or [], timezone=zone if cameras_file else UTC)
    if to:
        export(with_local_time(batches, zone), to)
        return
    show = row_printer(as_json, zone)
    for row in rows_of(batches):
        show(row)


def report(
    folder: Results,
    *,
    html: Annotated[str | None, text_option("FILE", "Default: DIR/report.html.")] = None,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: KeptCameras = None,
    alert_after: AlertAfter = None,
    csv: Annotated[str | None, text_option("FILE", "Also write the aggregates as CSV.")] = None,
    breaches: Annotated[str | None, text_option("FILE", "Also write the breaches as JSON.")] = None,
    findings: Annotated[str | None, text_option("FILE", "Also write all findings as JSON.")] = None,
) -> None:
    """Write the report: one HTML file that opens offline."""
    from pipelines.report.build import build_report

    options = {"since": since, "until": until, "alert_after": alert_after}
    files = {"csv": csv, "breaches": breaches, "findings": findings}
    print(*build_report(folder, html, only=only or [], cameras=cameras_file, **options, **files).lines(), sep="\n")


def status(
    folder: Results,
    since: Since = None,
    until: Until = None,
    only: Only = None,
    cameras_file: KeptCameras = None,
    alert_after: AlertAfter = None,
    as_json: Json = False,
    prometheus: Annotated[str | None, text_option("FILE", "Also write Prometheus' text format.")] = None,
    notify: Annotated[bool, typer.Option("--notify", description="Send new findings to `notify:`.")] = False,
) -> None:
    """List what needs attention. The exit status is 0 if all is well, and 4 if not."""
    from pipelines import storage
    from pipelines.logs import escaped
    from pipelines.report.status import read_status

    found = read_status(
        folder, since=since, until=until, only=only or [], cameras=cameras_file, alert_after=alert_after
    )
    if as_json:
        print(json.dumps(found.as_json(), default=datetime.isoformat))
    else:
        lines = [escaped(f"{own['severity']}: {own['message']}") for own in found.findings]
        print(*lines or [found.all_clear()], sep="\n")
    if prometheus:
        storage.write(storage.canonical(prometheus), found.as_prometheus())
    owed = 0
    if notify:
        from pipelines.report import alerts

        owed = alerts.notify(folder, found.inspection)
    if owed or not found.ok:
        raise typer.Exit(NEEDS_ATTENTION)


def clip(
    folder: Results,
    camera: Annotated[str, text_option("NAME", "The camera.")],
    since: Annotated[str, text_option("TIME", "The start, in the display zone unless it has an offset.")],
    until: Annotated[str, text_option("TIME", "The end.")],
    to: Annotated[str, text_option("FILE", "The .mp4 file to write.")],
    cameras_file: KeptCameras = None,
    model: Annotated[str | None, text_option("REF", "For the density. Default: the one that counted.")] = None,
    no_blur: NoBlur = False,
) -> None:
    """Write the counted frames of an incident as a video, with the zones, the density and the count."""
    from pipelines.frames.clip import write_clip

    written, gone = write_clip(folder, camera, (since, until), to, cameras=cameras_file, model=model, blur=not no_blur)
    print(f"Wrote {written:,} frames to {to}." + f" The footage of {gone:,} more is gone." * bool(gone))
    finish(gone)


def rezone(folder: Results, cameras_file: RequiredCameras, since: Since = None, until: Until = None) -> None:
    """Redraw the zones of frames that were counted with --keep-density. The footage is not needed."""
    from pipelines.results.rezone import rezone

    redrawn, lacking = rezone(folder, cameras_file, since, until)
    print(f"Redrew the zones of {redrawn:,} frames; {lacking:,} kept no density and are unchanged.")
