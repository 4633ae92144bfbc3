"""Finds the kept pictures that belong on the page."""

import base64
import os
from datetime import UTC, datetime
from functools import cache
from urllib.parse import quote

from pipelines import storage
from pipelines.report.analysis import Section
from pipelines.report.findings import Finding
from pipelines.results.peaks import Peak, day_url, kept_urls, read_peak, spell_url

# Beyond this, a picture is linked where it lies on a disk.
EMBEDDED_BYTES = 12_000_000
MOST_READ = 600


class Pictures:
    """Gives each picture that the page shows a number."""

    def __init__(self, folder: str, page_url: str) -> None:
        self.addresses: list[str] = []
        self._folder, self._page_url = folder, page_url
        self._kept, self._numbers = set(kept_urls(folder)), dict[str, int]()
        self._room, self._read = EMBEDDED_BYTES, cache(read_peak)

    def of_breach(self, finding: Finding) -> int | None:
        """Find a picture that was taken during a camera's breach."""
        if not finding.breach or finding.breach.of != "camera":
            return None
        episode, camera = finding.breach.episode, finding.name or None
        moment = datetime.fromtimestamp(episode.peak_at, UTC)
        for url in (spell_url(self._folder, camera, moment), day_url(self._folder, camera, moment.date())):
            if (peak := self._peak(url)) and episode.start <= peak.timestamp.timestamp() < episode.end:
                return self._number(url, peak)
        return None

    def of_peaks(self, sections: list[Section]) -> list[list[tuple[float, float, int]]]:
        """For each section, its peaks' times, counts and pictures. Every camera's highest goes in before any second."""
        candidates = [
            (rank, number, moment, count)
            for number, section in enumerate(sections)
            if section.kind == "camera"
            for rank, (moment, count) in enumerate(section.places[0].peaks)
        ]
        found: list[list[tuple[float, float, int]]] = [[] for _ in sections]
        for _, number, moment, count in sorted(candidates):
            url = day_url(self._folder, sections[number].name or None, datetime.fromtimestamp(moment, UTC).date())
            is_of_it = (peak := self._peak(url)) and abs(peak.timestamp.timestamp() - moment) < 0.001
            if peak and is_of_it and (picture := self._number(url, peak)) is not None:
                found[number].append((moment, count, picture))
        return found

    def _peak(self, url: str) -> Peak | None:
        return self._read(url) if url in self._kept and self._read.cache_info().currsize < MOST_READ else None

    def _number(self, url: str, peak: Peak) -> int | None:
        if url not in self._numbers:
            if self._room > 0:
                address = f"data:image/jpeg;base64,{base64.b64encode(peak.jpeg).decode()}"
                self._room -= len(address)
            elif storage.is_local(url) and storage.is_local(self._page_url):
                address = f"./{quote(os.path.relpath(url, os.path.dirname(self._page_url)))}"
            else:
                return None
            self._numbers[url] = len(self.addresses)
            self.addresses.append(address)
        return self._numbers[url]
