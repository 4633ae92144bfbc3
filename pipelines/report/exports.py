"""The report's figures for other programs: aggregates as CSV, breaches as JSON."""

import json
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pipelines import storage
from pipelines.report.analysis import Findings
from pipelines.results.exports import write_csv

CSV_COLUMNS = ("kind", "name", "zone", "scope", "start", "end", "frames", "mean", "peak", "coverage", "incomplete")


def write_aggregates(findings: Findings, destination: str) -> None:
    """Write each place's mean, peak and coverage as CSV, for the period and for each bucket."""
    write_csv(destination, CSV_COLUMNS, _aggregate_rows(findings))


def breaches(findings: Findings) -> list[dict[str, Any]]:
    """List the breaches, the longest first."""
    found: list[dict[str, Any]] = [
        {
            "kind": section.kind,
            "name": section.name,
            "zone": place.zone,
            "start": datetime.fromtimestamp(episode.start, findings.zone),
            "end": datetime.fromtimestamp(episode.end, findings.zone),
            "duration_s": round(episode.seconds, 3),
            "limit": place.limit,
            "peak": round(episode.peak, 2),
            "peak_at": datetime.fromtimestamp(episode.peak_at, findings.zone),
            "peak_per_m2": round(episode.peak / place.area_m2, 2) if place.area_m2 else None,
            "incomplete": episode.incomplete,
            "certainty": "certain" if episode.is_certain else "possible",
        }
        for section in findings.sections
        for place in section.places
        for episode in place.breaches
    ]
    return sorted(found, key=lambda breach: -breach["duration_s"])


def write_breaches(findings: Findings, destination: str) -> None:
    """Write the breaches as JSON."""
    storage.write(storage.canonical(destination), json.dumps(breaches(findings), default=datetime.isoformat).encode())


def _aggregate_rows(findings: Findings) -> Iterator[tuple[Any, ...]]:
    for section in findings.sections:
        times = [datetime.fromtimestamp(edge, findings.zone).isoformat() for edge in section.edges.tolist()]
        for place in section.places:
            for scope, values, edges in (
                ("period", place.overall, [times[0], times[-1]]),
                ("bucket", place.buckets, times),
            ):
                figures = (column.round(3).tolist() for column in (values.mean, values.peak, values.coverage))
                for start, end, frames, lacking, *row in zip(
                    edges[:-1], edges[1:], values.frames.tolist(), values.incomplete.tolist(), *figures, strict=True
                ):
                    known = (None if math.isnan(figure) else figure for figure in row)
                    yield (section.kind, section.name, place.zone, scope, start, end, frames, *known, lacking)
