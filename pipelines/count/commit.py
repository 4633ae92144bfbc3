"""The driver's side of the commit protocol: which rows go in, and which earlier rows they replace."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from cpnet.cameras.origin import Origin
from cpnet.maps.doubts import DOUBTS
from cpnet.media.quality import are_different_views
from cpnet.profiles.profile import MOVED
from pipelines.count.job import Job
from pipelines.count.stages import Counted, ItemRows, blank_row
from pipelines.count.summary import Summary
from pipelines.count.units import Item, Rejected, Segment, Unit
from pipelines.results.peaks import keep_if_highest
from pipelines.results.table import SCHEMA, CountsTable, Row, path_day, sql_in, sql_literal
from pipelines.results.unalerted import note_unalerted

MAX_WAITING_UNITS = 20_000
# Each is named in the predicate that replaces its rows, which costs Delta much memory.
MAX_REPLACED_SOURCES = 500
CHANNEL_SKEW_S = 2
HOLDER = ("camera", "timestamp", "feed", "source", "recording", "offset_s", "frame_hash", "view", "file", "settings")
Slot = tuple[str | None, datetime]


class Committer:
    """Collects whole units and commits them together, in the order in which they were planned."""

    def __init__(self, job: Job, table: CountsTable | None, summary: Summary, show: Callable[[Row], None]) -> None:
        self._job, self._table, self._summary, self._show = job, table, summary, show
        self._every_s = job.execution.commit_every_s if table else 0.0
        self._waiting: list[Counted] = []
        self._sources, self._replaces = 0, False
        self._due = time.monotonic() + self._every_s
        self._taken: dict[Slot, list[Row]] = defaultdict(list)
        self.has_committed = False

    def add(self, counted: Counted) -> None:
        """Queue a unit, and commit the queue if it is due."""
        if counted.unit.pending.has_rows and self._sources >= MAX_REPLACED_SOURCES:
            self.flush()
        self._waiting.append(counted)
        self._sources += len(counted.unit.items)
        self._replaces |= counted.unit.pending.has_rows
        is_full = len(self._waiting) >= MAX_WAITING_UNITS or (self._replaces and self._sources >= MAX_REPLACED_SOURCES)
        if is_full or time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Commit the queued units in one transaction, or show their rows if there is no table."""
        # Taken out first: after a failure, whether they were committed is for the next run's plan to find.
        batch, self._waiting = self._waiting, []
        self._sources, self._replaces = 0, False
        self._due = time.monotonic() + self._every_s
        if not batch:
            return
        earlier = self._earlier_rows([counted.unit for counted in batch])
        if self._table:
            self._taken = self._taken_slots(self._table, batch)
        rows = [row for counted in batch for row in self._settle(counted, earlier)]
        if not self._table:
            for row in rows:
                self._show(row)
        elif rows:
            kept = [row for source_rows in earlier.values() for row in source_rows]
            touched = {row["source"] for row in rows} | earlier.keys()
            replacing = _rows_of(touched, [counted.unit for counted in batch]) if earlier else None
            if self._job.execution.nightly and (earliest := self._summary.frames.earliest):
                note_unalerted(self._table.url, earliest)
            # The overwrite takes all rows of these sources, so those that stay are written back.
            self._table.commit(pa.Table.from_pylist([*kept, *rows], SCHEMA), replacing)
            self.has_committed = True
            ranked = sorted((own for counted in batch for own in counted.peaks.items()), key=lambda own: own[1].count)
            for url, peak in dict(ranked).items():
                keep_if_highest(url, peak, self._job.output.recount)

    def _earlier_rows(self, units: list[Unit]) -> dict[str, list[Row]]:
        """By source: the table's rows for every source that the batch touches, if any may be replaced."""
        earlier: dict[str, list[Row]] = defaultdict(list)
        if not self._table or not any(unit.pending.has_rows for unit in units):
            return earlier
        sources = {item.source for unit in units for item in unit.items} | {unit.pending.file.url for unit in units}
        for unit in units:
            if unit.all_sources is not None:
                untimed = f"{_of_files([unit])} AND timestamp IS NULL"
                sources |= {row["source"] for row in self._table.rows(untimed, ["source"])} - unit.all_sources
        for row in self._table.rows(_rows_of(sources, units)):
            earlier[row["source"]].append(row)
        return dict(earlier)

    def _taken_slots(self, table: CountsTable, batch: list[Counted]) -> dict[Slot, list[Row]]:
        taken: dict[Slot, list[Row]] = defaultdict(list)
        slots = {_slot(row) for counted in batch for item in counted.items for row in item.rows if row["timestamp"]}
        if not slots:
            return taken
        times, cameras = sorted({time for _, time in slots}), {camera for camera, _ in slots}
        period = f"timestamp >= {sql_literal(times[0])} AND timestamp <= {sql_literal(times[-1])}"
        whose = [sql_in("camera", named)] if (named := set(filter(None, cameras))) else []
        whose += ["camera IS NULL"] * (None in cameras)
        wanted = pa.array(times, SCHEMA.field("timestamp").type)
        for rows in table.scan(HOLDER, f"status = 'ok' AND {period} AND ({' OR '.join(whose)})"):
            for row in rows.filter(pc.is_in(rows["timestamp"], wanted)).to_pylist():
                taken[_slot(row)].append(row)
        return taken

    def _settle(self, counted: Counted, earlier: dict[str, list[Row]]) -> list[Row]:
        """The unit's rows. The rows that they replace are taken out of `earlier`."""
        unit, rows, overlapped = counted.unit, [], False
        if self._table and unit.pending.file.url.endswith("/"):
            return []  # An unlistable folder is in every summary; a row for it would outlast its cause.
        for item, result in zip(unit.items, counted.items, strict=True):
            before = earlier.get(item.source, [])
            recordings = _replaced_recordings(unit, result, before)
            replaced = [row for row in before if _replaces(unit, item, recordings, row)]
            if any(_outranks(row, unit, item, result) for row in replaced):
                continue
            before[:] = [row for row in before if not _replaces(unit, item, recordings, row)]
            for row in replaced:
                if holders := self._taken.get(_slot(row)):
                    holders[:] = [holder for holder in holders if holder["source"] != item.source]
            own = [row for row in result.rows if self._claim(row, item.origin, recordings)]
            overlapped |= len(own) < len(result.rows)
            rows += own or [self._empty_row(unit, item, result)]
        if unit.all_sources is not None and rows:
            _drop_vanished_members(unit, unit.all_sources, earlier)
        retry = unit.provisional or any(result.transient_failure for result in counted.items)
        return [row | {"retry": retry, "gave_way": overlapped} for row in rows]

    def _claim(self, row: Row, origin: Origin, replaced_recordings: set[str | None]) -> bool:
        """The first recording to count a camera's slot keeps it."""
        if row["status"] != "ok":
            return True
        if row["timestamp"] and (self._table or row["feed"]):
            holders = self._taken[_slot(row)]
            holders[:] = [
                h for h in holders if h["source"] != row["source"] or h["recording"] not in replaced_recordings
            ]
            if any(self._is_copy(holder, row, origin) or _is_export(holder, row, origin.guessed) for holder in holders):
                self._summary.frames.overlapping += 1
                return False
            holders.append(row)
        self._summary.frames.counted += 1
        if self._table and row["camera"]:
            self._summary.calibration.counted.add(row["camera"])
        if row["timestamp"]:
            self._summary.frames.earliest = min(row["timestamp"], self._summary.frames.earliest or row["timestamp"])
        if MOVED in row["flags"]:
            self._summary.calibration.moved.add(row["camera"] or "")
        if (profile := self._job.profiles.get(row["camera"])) and not profile.suits(row["width"], row["height"]):
            self._summary.calibration.resized.add(row["camera"] or "")
        self._summary.frames.flagged.update(row["flags"])
        return True

    def _is_copy(self, holder: Row, row: Row, origin: Origin) -> bool:
        """Dead cameras all show one picture, and a recount may be about to give the holder another time."""
        if holder["frame_hash"] != row["frame_hash"] or (set(row["flags"]) - set(DOUBTS) and not row["camera"]):
            return False
        return not self._job.output.recount or self._job.is_current(holder["settings"], origin, holder["file"])

    def _empty_row(self, unit: Unit, item: Item, result: ItemRows) -> Row:
        """Records a unit without frames as done. It has no timestamp, so that it is never taken for a slot."""
        offset = (item.slots.start if item.from_s > 0 else 0) if isinstance(item, Segment) else None
        cause = (
            "another file of this camera has these moments" if result.rows else "no frame falls on the sampling grid"
        )
        return blank_row(self._job, unit, item, result.start, offset) | {"timestamp": None, "error": cause}


def _slot(row: Row) -> Slot:
    return row["camera"], row["timestamp"]


def _is_export(holder: Row, row: Row, camera_is_guessed: bool) -> bool:
    """Of two rows for one camera and moment: whether they are from exports of one recording."""
    if not row["feed"] or holder["feed"] != row["feed"]:
        return False
    if holder["source"] == row["source"] or holder["frame_hash"] == row["frame_hash"]:
        return True
    if holder["view"] and are_different_views(holder["view"], row["view"]):
        return False
    # Files of one folder that start together and still differ are two channels.
    return not camera_is_guessed or abs(holder["offset_s"] - row["offset_s"]) > CHANNEL_SKEW_S


def _replaced_recordings(unit: Unit, result: ItemRows, earlier: list[Row]) -> set[str | None]:
    """Which of a source's recordings the file is a new state of. The others only had its name."""
    start, version = result.start, unit.pending.file.version
    recordings = {row["recording"] for row in earlier if row["version"] != version}
    timed_by_name = start.time_source == "path" and not start.recording
    lost_its_time = not start.utc and len(recordings) == 1 and any(row["status"] == "ok" for row in result.rows)
    return {None, start.recording} | (recordings if timed_by_name or lost_its_time else set())


def _replaces(unit: Unit, item: Item, recordings: set[str | None], earlier: Row) -> bool:
    if earlier["version"] != unit.pending.file.version and earlier["recording"] not in recordings:
        return False
    if isinstance(item, Segment) and earlier["offset_s"] is not None:
        return bool(item.from_s <= earlier["offset_s"] < item.to_s)
    return True


def _outranks(earlier: Row, unit: Unit, item: Item, result: ItemRows) -> bool:
    """A good row is replaced neither by a storage failure, nor by a rejection of the very bytes that it came from."""
    refused_again = isinstance(item, Rejected) and earlier["version"] == unit.pending.file.version
    return bool(earlier["status"] == "ok" and (result.transient_failure or refused_again))


def _drop_vanished_members(unit: Unit, sources: frozenset[str], earlier: dict[str, list[Row]]) -> None:
    """Members that have a time are recordings, and outlive their archive's change. The others go with it."""
    url = unit.pending.file.url
    for source in earlier.keys() - sources:
        earlier[source] = [r for r in earlier[source] if r["file"] != url or (r["timestamp"] and source != url)]


def _of_files(units: Iterable[Unit]) -> str:
    files = {unit.pending.file.url for unit in units}
    return f"{sql_in('path_day', set(map(path_day, files)))} AND {sql_in('file', files)}"


def _rows_of(sources: set[str], units: Iterable[Unit]) -> str:
    return f"{sql_in('path_day', {path_day(unit.pending.file.url) for unit in units})} AND {sql_in('source', sources)}"
