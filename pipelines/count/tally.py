"""Follows a count's units as they finish."""

import time

from cpnet.errors import CpnetError, describe
from pipelines import storage
from pipelines.count.stages import Counted
from pipelines.count.summary import Summary
from pipelines.count.units import Unit, item_frames
from pipelines.progress import Update

STORAGE_CHECK_S, SHOW_EVERY_S = 10.0, 0.1


class Tally:
    """Follows units as they finish: each file's outcome, the progress, and whether storage is still there."""

    def __init__(self, summary: Summary, files: int, update: Update) -> None:
        self._summary, self._files, self._update = summary, files, update
        self._started = self._storage_seen_at = time.monotonic()
        self._storage_seen_at -= STORAGE_CHECK_S
        self._settled_before = self._settled()
        self._frames, self._shown_at = 0, 0.0
        self._statuses: set[str] = set()
        self._zone_assumed = False

    def _settled(self) -> int:
        files = self._summary.files
        return files.counted + files.partial + files.failed + files.unchanged + files.passed_over.total()

    def begin_chunk(self, units: list[Unit]) -> None:
        """Note the units that are about to run."""
        self._last_unit = {unit.pending.file.url: unit.number for unit in units}
        self._chunk_start = (self._settled() - self._settled_before) / self._files
        self._share_per_frame = len(self._last_unit) / self._files / sum(max(1, unit.frames) for unit in units)
        self._chunk_frames = 0

    def add(self, counted: Counted) -> None:
        """Note a finished unit. It raises CpnetError if the storage has gone."""
        unit, summary = counted.unit, self._summary
        if any(item.transient_failure for item in counted.items) and not unit.pending.file.problem:
            self._check_storage(unit.pending.root)
        for planned, item in zip(unit.items, counted.items, strict=True):
            if all(row["status"] == "ok" for row in item.rows):
                summary.frames.paused_slots += item_frames(planned) - len(item.rows)
            self._zone_assumed |= item.start.zone_assumed
            for row in item.rows:
                self._statuses.add(row["status"])
                if row["status"] == "failed":
                    summary.note_failure(row["source"], row["error"])
        if self._last_unit[unit.pending.file.url] == unit.number:
            self._close_file(resumed=bool(unit.pending.done_units))
        self._frames += unit.frames
        self._chunk_frames += max(1, unit.frames)
        if (now := time.monotonic()) - self._shown_at < SHOW_EVERY_S:
            return
        self._shown_at, rate = now, self._frames / (now - self._started)
        done = self._chunk_start + self._chunk_frames * self._share_per_frame
        self._update(done, f"{self._frames:,} frames, {rate:.1f} a second")

    def _close_file(self, resumed: bool) -> None:
        if "failed" not in self._statuses:
            self._summary.files.counted += 1
        elif "ok" in self._statuses or resumed:
            self._summary.files.partial += 1
        else:
            self._summary.files.failed += 1
        self._summary.notices.zone_assumed += self._zone_assumed
        self._statuses, self._zone_assumed = set(), False

    def _check_storage(self, root: str) -> None:
        """When all of it is gone, stopping is better than failing a million files one by one."""
        if time.monotonic() - self._storage_seen_at < STORAGE_CHECK_S:
            return
        try:
            next(storage.walk(root))
        except Exception as error:
            raise CpnetError(f"{root} can no longer be read; the same command resumes: {describe(error)}") from error
        self._storage_seen_at = time.monotonic()
