"""`cpnet status`: the findings without the page, for programs."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cpnet.cameras.config import Cameras
from cpnet.files import Location
from cpnet.media.times import Window, parse_duration
from pipelines.report.findings import Inspection
from pipelines.report.load import Results
from pipelines.report.tracks import CameraTracks, tracks_of
from pipelines.report.wording import lasting
from pipelines.results.cameras import cameras_for
from pipelines.results.table import CountsTable


@dataclass(frozen=True)
class Status:
    """Whether anything needs attention, and what."""

    inspection: Inspection
    newest: dict[str, float]
    """By camera, the Unix time of its newest frame in the period; 0 for none."""

    @property
    def ok(self) -> bool:
        """Whether all is well. Without data it never is."""
        return not self.inspection.findings

    @property
    def findings(self) -> list[dict[str, Any]]:
        """As `--json` prints them, the most severe first, but with times as datetimes."""
        return self.inspection.as_json()

    def all_clear(self) -> str:
        """Say how far the absence of findings reaches."""
        end = datetime.fromtimestamp(self.inspection.end, self.inspection.cameras.display_timezone)
        age = f", {lasting(age_s)} ago" if (age_s := self.inspection.age_s) else ""
        return f"All was well with {len(self.newest):,} cameras until {end:%a %-d %b %Y %H:%M %Z}{age}."

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        inspection = self.inspection
        start, end = (
            datetime.fromtimestamp(t, inspection.cameras.display_timezone) for t in (inspection.start, inspection.end)
        )
        return {"ok": self.ok, "start": start, "end": end, "cameras": len(self.newest), "findings": self.findings}

    def as_prometheus(self) -> bytes:
        """Return it in Prometheus' text format."""
        from prometheus_client import CollectorRegistry, Gauge, generate_latest

        registry = CollectorRegistry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"cpnet_{name}", meaning, labels, registry=registry)

        gauge("ok", "1 if nothing needs attention").set(self.ok)
        gauge("status_timestamp_seconds", "When this was written").set(time.time())
        findings = gauge("findings", "Findings in the period", "kind", "name", "zone", "severity")
        # A label for each file would grow without bound.
        labelled = (
            (f.kind, "" if f.kind == "failed" else f.name, f.zone or "", f.severity) for f in self.inspection.findings
        )
        for labels, number in Counter(labelled).items():
            findings.labels(*labels).set(number)
        newest = gauge("newest_frame_timestamp_seconds", "A camera's newest frame in the period, or 0", "camera")
        for camera, moment in self.newest.items():
            newest.labels(camera).set(moment)
        return generate_latest(registry)


def open_period(
    folder: Location,
    since: str | None,
    until: str | None,
    only: Sequence[str],
    cameras: Location | None,
    alert_after: str | None,
    with_changes: bool = False,
) -> tuple[Results, Cameras, float]:
    """Read the options that `status` and `report` share: the results, the cameras and the least seconds to list."""
    table = CountsTable.open_existing(folder)
    known = cameras_for(table, cameras)
    least = known.alert_after if alert_after is None else parse_duration(alert_after)
    window = Window.parse(since, until, known.display_timezone)
    return Results(table, window, only, list(known.named), with_changes), known, least.total_seconds()


def read_status(
    folder: Location,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    cameras: Location | None = None,
    alert_after: str | None = None,
) -> Status:
    """Find what needs attention in the results in `folder`, with the values that `cpnet status` takes."""
    results, known, min_duration_s = open_period(folder, since, until, only, cameras, alert_after)
    status = Status(Inspection(results, known, min_duration_s), {})
    for own in tracks_of(results, known):
        status.inspection.add(own)
        if isinstance(own, CameraTracks):
            status.newest[own.name] = float(own.frames.time.max(initial=0))
    return status
