"""Builds the report, from a results folder to its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cpnet.files import Location
from cpnet.media.times import Window, parse_duration
from pipelines import storage
from pipelines.footage.cameras_file import read_cameras
from pipelines.report import exports, load, page
from pipelines.report.analysis import Findings, analyse
from pipelines.results.cameras import kept_cameras
from pipelines.results.table import CountsTable, results_folder


@dataclass(frozen=True)
class Report:
    """A report that was written, and what it found."""

    url: str
    breaches: list[dict[str, Any]]
    """As `--breaches` writes them, but with times as datetimes."""
    findings: Findings

    def lines(self) -> Iterator[str]:
        """Sum up what needs attention."""
        findings = self.findings
        faulty = sum(any(section.faults.values()) for section in findings.sections)
        yield (
            f"Limits exceeded: {len(self.breaches)}. Cameras dark, frozen or missing: {faulty}. "
            f"Files that failed: {findings.failed.total}."
        )
        if findings.briefer_breaches:
            yield f"Limits exceeded for under {page.lasting(findings.min_duration_s)}: {findings.briefer_breaches}."
        if findings.age_s:
            yield f"The newest frame is {page.lasting(findings.age_s)} old."
        yield f"Report: {self.url}"


def build_report(
    folder: Location,
    html: Location | None = None,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    cameras: Location | None = None,
    alert_after: str | None = None,
    csv: Location | None = None,
    breaches: Location | None = None,
) -> Report:
    """Write the report on the results in `folder`, with the values that the options of `cpnet report` take."""
    table = CountsTable.open_existing(folder)
    known = read_cameras(cameras) if cameras else kept_cameras(table)
    window = Window.parse(since, until, known.display_timezone)
    min_s = (known.alert_after if alert_after is None else parse_duration(alert_after)).total_seconds()
    with load.load(table, window, only, list(known.named)) as loaded:
        findings = analyse(loaded, known, window, only, min_s)
    url = storage.canonical(html or f"{results_folder(folder)}/report.html")
    storage.write(url, page.render(findings, table.url).encode())
    if csv:
        exports.write_aggregates(findings, storage.canonical(csv))
    if breaches:
        exports.write_breaches(findings, storage.canonical(breaches))
    return Report(url, exports.breaches(findings), findings)
