"""The report's figures for other programs: aggregates as CSV, findings as JSON."""

import json
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pipelines import storage
from pipelines.report.analysis import Analysis
from pipelines.results.exports import write_csv

CSV_COLUMNS = ("kind", "name", "zone", "scope", "start", "end", "frames", "mean", "peak", "coverage", "incomplete")


def write_aggregates(analysis: Analysis, destination: str) -> None:
    """Write each place's mean, peak and coverage as CSV, for the period and for each bucket."""
    write_csv(destination, CSV_COLUMNS, _aggregate_rows(analysis))


def breaches(found: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pick the breaches from `Inspection.as_json`, the longest first. Their `kind` is `camera` or `group`."""
    own = [
        {key: value for key, value in one.items() if key != "of"} | {"kind": one["of"]} for one in found if "of" in one
    ]
    return sorted(own, key=lambda breach: -breach["duration_s"])


def write_json(content: object, destination: str) -> None:
    """Write JSON, with times in ISO form."""
    storage.write(storage.canonical(destination), json.dumps(content, default=datetime.isoformat).encode())


def _aggregate_rows(analysis: Analysis) -> Iterator[tuple[Any, ...]]:
    zone = analysis.inspection.cameras.display_timezone
    for section in analysis.sections:
        times = [datetime.fromtimestamp(edge, zone).isoformat() for edge in section.edges.tolist()]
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
