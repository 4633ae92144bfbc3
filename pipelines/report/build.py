"""Builds the report, from a results folder to its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cpnet.files import Location
from pipelines import storage
from pipelines.report import exports, page
from pipelines.report.analysis import analyse
from pipelines.report.findings import BLIND_SPOTS, CAMERA_FAULTS, Inspection
from pipelines.report.status import open_period
from pipelines.report.wording import lasting
from pipelines.results.table import results_folder


@dataclass(frozen=True)
class Report:
    """A report that was written, and what it found."""

    url: str
    breaches: list[dict[str, Any]]
    """As `--breaches` writes them, but with times as datetimes."""
    inspection: Inspection

    def lines(self) -> Iterator[str]:
        """Sum up what needs attention."""
        inspection, findings = self.inspection, self.inspection.findings
        faulty = inspection.cameras_with(CAMERA_FAULTS)
        yield (
            f"Limits exceeded: {len(self.breaches)}. Cameras dark, frozen or missing: {faulty}. "
            f"Files that failed: {inspection.failed.total}."
        )
        if blind := inspection.cameras_with(BLIND_SPOTS):
            yield f"Cameras that may have had more people than were counted: {blind}."
        if ahead := inspection.cameras_with(["clock_ahead"]):
            yield f"Cameras whose clocks are over a day ahead: {ahead}."
        if any(finding.kind == "no_data" for finding in findings):
            yield "No frame with a time was counted in this period, so no limit was checked."
        if inspection.briefer_breaches:
            yield f"Limits exceeded for under {lasting(inspection.min_duration_s)}: {inspection.briefer_breaches}."
        if inspection.age_s and inspection.age_s > page.NOTABLE_AGE_S:
            yield f"The newest frame is {lasting(inspection.age_s)} old."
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
    findings: Location | None = None,
) -> Report:
    """Write the report on the results in `folder`, with the values that the options of `cpnet report` take."""
    analysis = analyse(*open_period(folder, since, until, only, cameras, alert_after, with_changes=True))
    url = storage.canonical(html or f"{results_folder(folder)}/report.html")
    storage.write(url, page.render(analysis, results_folder(folder), url).encode())
    found = analysis.inspection.as_json()
    breached = exports.breaches(found)
    if csv:
        exports.write_aggregates(analysis, storage.canonical(csv))
    for destination, content in ((breaches, breached), (findings, found)):
        if destination:
            exports.write_json(content, storage.canonical(destination))
    return Report(url, breached, analysis.inspection)
