"""The report as one HTML file that needs no network."""

import base64
from datetime import datetime, tzinfo
from typing import Any

import numpy as np

from cpnet.profiles.profile import NEVER_CHECKED
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.pages import render_page
from pipelines.report.analysis import Analysis, Section
from pipelines.report.findings import BLIND_SPOTS, CAMERA_FAULTS, Finding
from pipelines.report.pictures import Pictures
from pipelines.report.series import Values
from pipelines.report.wording import lasting, people
from pipelines.results.profiles import fixtures_picture_url, read_profile

LISTED_FINDINGS = 20_000
MARKED_CHANGES = 20
NOTABLE_AGE_S = 3600


def render(analysis: Analysis, folder: str, url: str) -> str:
    """Render the page that will stand at `url`, with the pictures that are kept in the results `folder`."""
    inspection, sections = analysis.inspection, analysis.sections
    zone, findings = inspection.cameras.display_timezone, inspection.findings
    years = {datetime.fromtimestamp(moment, zone).year for moment in (inspection.start, inspection.end)}

    def when(moment: float, with_year: bool = len(years) > 1) -> str:
        return datetime.fromtimestamp(moment, zone).strftime(f"%a %-d %b{' %Y' * with_year} %H:%M %Z")

    pictures, numbers = Pictures(folder, url), {(s.kind, s.name): number for number, s in enumerate(sections)}

    def row(finding: Finding) -> dict[str, Any]:
        own = {name: getattr(finding, name) for name in ("kind", "place", "summary", "severity", "start", "end")}
        return own | {
            "when": when(finding.start) if finding.start else "",
            "lasted": lasting(finding.seconds) if finding.seconds else "",
            "section": numbers.get((finding.breach.of if finding.breach else "camera", finding.name)),
            "picture": pictures.of_breach(finding),
        }

    rows = list(map(row, findings[:LISTED_FINDINGS]))
    peaks = pictures.of_peaks(sections)
    data = _charts(analysis, zone) | {"findings": rows, "pictures": pictures.addresses}
    return render_page(
        __package__,
        "page",
        data,
        {"when": when, "lasting": lasting, "people": people},
        ["charts.js", "findings.js", "page.js"],
        analysis=analysis,
        inspection=inspection,
        zone=zone,
        kinds=[finding.kind for finding in findings],
        faulty=inspection.cameras_with(CAMERA_FAULTS),
        blind=inspection.cameras_with(BLIND_SPOTS),
        unlisted=len(findings) - len(rows),
        is_old=(inspection.age_s or 0) > NOTABLE_AGE_S,
        has_limits=any(place.limit is not None for section in sections for place in section.places),
        trust=list(map_in_threads(lambda section: _trust(section, folder), sections)),
        peaks=peaks,
    )


def _trust(section: Section, folder: str) -> tuple[str | None, str | None]:
    """How far a camera's latest counts can be trusted, and the picture of its fixtures."""
    if not section.changes:
        return None, None
    (_, model, name), camera = section.changes[-1], section.name or None
    if not name or not (profile := read_profile(folder, model, camera)):
        return NEVER_CHECKED, None
    has_fixtures = profile.sight and profile.sight.fixtures.people.any()
    jpeg = storage.read_if_there(fixtures_picture_url(folder, model, camera)) if has_fixtures else None
    standings = profile.former_standings | {profile.name: profile.standing}
    standing = standings.get(name, "checked under an earlier profile") if "+" in name else profile.unchecked_standing
    if section.ends_moved:
        standing = "moved, so its profile and any check no longer hold"
    return standing, base64.b64encode(jpeg).decode() if jpeg else None


def _offsets(start: float, end: float, zone: tzinfo) -> list[tuple[float, float, str | None]]:
    """From when the zone has which offset and abbreviation, so that a browser needs no zone data of its own."""
    found: list[tuple[float, float, str | None]] = []
    for moment in range(int(start - 86400) // 1800 * 1800, int(end) + 86400, 1800):
        local = datetime.fromtimestamp(moment, zone)
        own = (offset.total_seconds() if (offset := local.utcoffset()) else 0, local.tzname())
        if not found or found[-1][1:] != own:
            found.append((moment, *own))
    return found


def _charts(analysis: Analysis, zone: tzinfo) -> dict[str, Any]:
    def rounded(values: Values) -> list[Any]:
        return list(np.where(np.isnan(values), np.array(None), values.round(1)).tolist())

    sections = [
        {
            "name": section.name or "No camera",
            "step": section.step_s,
            "changes": [own.time for own in section.changes[1 : MARKED_CHANGES + 1]],
            "faults": [(own.start, own.end, own.kind) for own in section.faults],
            "places": [
                {
                    "zone": place.zone,
                    "limit": place.limit,
                    "area": place.area_m2,
                    "mean": rounded(place.buckets.mean),
                    "peak": rounded(place.buckets.peak),
                    "incomplete": place.buckets.incomplete.nonzero()[0].tolist(),
                    "week": rounded(place.week),
                }
                for place in section.places
            ],
        }
        for section in analysis.sections
    ]
    start, end = analysis.inspection.start, analysis.inspection.end
    edges = {section.step_s: section.edges.tolist() for section in analysis.sections}
    return {"period": [start, end], "offsets": _offsets(start, end, zone), "edges": edges, "sections": sections}
