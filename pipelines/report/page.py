"""The report as one HTML file that needs no network."""

import base64
import math
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from cpnet.profiles.profile import NEVER_CHECKED
from cpnet.threads import map_in_threads
from pipelines import storage
from pipelines.report.analysis import Findings, Section
from pipelines.report.exports import breaches
from pipelines.report.series import Values
from pipelines.results.peaks import Peak, read_peak
from pipelines.results.profiles import fixtures_picture_url, read_profile

LISTED_BREACHES = 200
PICTURE_BYTES = 2_500_000
MARKED_MODEL_CHANGES = 20


def render(findings: Findings, folder: str) -> str:
    """Render the page, with the peak frames that are stored beside the results in `folder`."""

    def when(moment: float | datetime) -> str:
        local = moment if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
        return f"{local.astimezone(findings.zone):%a %-d %b %H:%M}"

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"when": when, "lasting": lasting, "people": people}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    sections, assets = findings.sections, files(__package__)
    return environment.from_string(assets.joinpath("page.html").read_text("utf-8")).render(
        findings=findings,
        year=datetime.fromtimestamp(findings.end, findings.zone).year,
        breaches=breaches(findings),
        listed_breaches=LISTED_BREACHES,
        has_limits=any(place.limit is not None for section in sections for place in section.places),
        faults=_faults(sections),
        pictures=_pictures(findings, folder),
        trust=_trust(sections, folder),
        charts=_charts(findings),
        plotly=get_plotlyjs(),
        script=assets.joinpath("page.js").read_text("utf-8"),
        style=assets.joinpath("page.css").read_text("utf-8"),
    )


def lasting(seconds: float) -> str:
    """Spell a duration in its two largest units, as `3 h 20 min`."""
    left = round(seconds)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append(f"{amount} {unit}" if amount else "")
    return " ".join(filter(None, parts[:2])) or "0 s"


def people(count: float | None) -> str:
    """Format a count, with a decimal below 100 and a dash for none."""
    if count is None or math.isnan(count):
        return "\N{EN DASH}"
    return f"{count:,.0f}" if count >= 100 else f"{count:.1f}".removesuffix(".0")


def _faults(sections: list[Section]) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "section": number,
            "name": section.name,
            "kind": kind,
            "seconds": sum(episode.seconds for episode in episodes),
            "episodes": sorted(episodes, key=lambda episode: -episode.seconds),
        }
        for number, section in enumerate(sections)
        for kind, episodes in section.faults.items()
        if episodes
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def _trust(sections: list[Section], folder: str) -> list[tuple[str | None, str | None]]:
    """For each camera, how far its latest counts can be trusted, and the picture of its fixtures."""

    def of(section: Section) -> tuple[str | None, str | None]:
        if section.kind != "camera" or not section.changes:
            return None, None
        _, model, name = section.changes[-1]
        camera = section.name or None
        if not name or not (profile := read_profile(folder, model, camera)):
            return NEVER_CHECKED, None
        has_fixtures = profile.sight and profile.sight.fixtures.people.any()
        jpeg = storage.read_if_there(fixtures_picture_url(folder, model, camera)) if has_fixtures else None
        return profile.standing if "+" in name else NEVER_CHECKED, (jpeg and base64.b64encode(jpeg).decode()) or None

    return list(map_in_threads(of, sections))


def _pictures(findings: Findings, folder: str) -> list[list[tuple[Peak, str]]]:
    """For each section, its stored peak frames. Every camera's highest goes in before any second."""
    candidates = [
        (rank, number, section.name or None, moment)
        for number, section in enumerate(findings.sections)
        if section.kind == "camera"
        for rank, (moment, _) in enumerate(section.places[0].peaks)
    ]
    pictures: list[list[tuple[Peak, str]]] = [[] for _ in findings.sections]
    room = PICTURE_BYTES
    for _, number, camera, moment in sorted(candidates, key=lambda candidate: candidate[:2]):
        peak = read_peak(folder, camera, datetime.fromtimestamp(moment, UTC).date()) if room > 0 else None
        if peak and abs(peak.timestamp.timestamp() - moment) < 0.001:
            pictures[number].append((peak, base64.b64encode(peak.jpeg).decode()))
            room -= len(pictures[number][-1][1])
    return pictures


def _charts(findings: Findings) -> dict[str, Any]:
    def wall_clock(moment: float) -> int:
        """Milliseconds that read as the local time, since the charts know no time zones."""
        return round(datetime.fromtimestamp(moment, findings.zone).replace(tzinfo=UTC).timestamp() * 1000)

    def rounded(values: Values) -> list[Any]:
        return [None if math.isnan(value) else round(value, 1) for value in values.ravel().tolist()]

    edges = {section.step_s: section.edges for section in findings.sections}
    sections = [
        {
            "step": section.step_s,
            "changes": [wall_clock(own.time) for own in section.changes[1 : MARKED_MODEL_CHANGES + 1]],
            "places": [
                {
                    "limit": place.limit,
                    "mean": rounded(place.buckets.mean),
                    "peak": rounded(place.buckets.peak),
                    "incomplete": place.buckets.incomplete.nonzero()[0].tolist(),
                    "week": rounded(place.week),
                }
                for place in section.places
            ],
        }
        for section in findings.sections
    ]
    return {"edges": {step: list(map(wall_clock, own.tolist())) for step, own in edges.items()}, "sections": sections}
