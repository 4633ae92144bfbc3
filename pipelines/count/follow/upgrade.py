"""What a table of results format 1 needs once."""

from collections.abc import Iterator

import duckdb

from pipelines.count.follow.changes import Change, Changes, Key
from pipelines.count.follow.leftovers import Existence
from pipelines.results.scratch import streamed
from pipelines.results.table import CountsTable

DOUBLES = """
SELECT list((source, version, path_day, file, camera, file IN (SELECT url FROM listing)) ORDER BY source),
       bool_or(is_timed), bool_or(is_flagged)
FROM (
    SELECT source, version, path_day, file, min(camera) AS camera, count(timestamp) > 0 AS is_timed, count(*) AS frames,
           bit_xor(hash(frame_hash, offset_s, timestamp)) AS content, bool_and(len(flags) > 0) AS is_flagged
    FROM counted GROUP BY source, version, path_day, file
) GROUP BY parse_filename(source), frames, content HAVING count(*) > 1
"""
MISREAD = """
SELECT DISTINCT source, version, path_day FROM counted
QUALIFY bool_or(
    offset_s IS NOT NULL AND (list_contains(flags, 'stale') OR list_contains($half_width, [width, height]))
) OVER (PARTITION BY file, version)
"""


def drop_doubles(database: duckdb.DuckDBPyConnection, table: CountsTable, changes: Changes) -> None:
    """A file that had moved was counted again. Of its two sets of rows, the stranded one goes."""
    columns = [*Key._fields, "file", "camera", "timestamp", "offset_s", "frame_hash", "flags"]
    exists = Existence()

    def stranded() -> Iterator[Change]:
        for copies, is_timed, is_flagged in streamed(database, DOUBLES, counted=table.scan(columns, "status = 'ok'")):
            kept: list[tuple[str, str, str | None]] = []
            for source, version, day, file, camera, is_listed in sorted(
                copies, key=lambda c: (not c[5], not exists(c[3]))
            ):
                is_same_file = any(version == other[0] and camera == other[2] for other in kept)
                # A frozen camera writes one picture under one name day after day, and dead ones all write the same.
                has_moved = not exists(file) and any(
                    version == v or (camera == c and not is_flagged and (is_timed or day == d)) for v, d, c in kept
                )
                if not is_listed and (is_same_file or has_moved):
                    yield Change(Key(source, version, day))
                else:
                    kept.append((version, day, camera))

    changes.add(stranded())


def mark_misread(database: duckdb.DuckDBPyConnection, table: CountsTable, changes: Changes) -> None:
    """Video with held frames or of half width was read wrongly. As outdated, it is named, and --recount takes it."""
    from cpnet.media.video.probe import HALF_WIDTH_SIZES

    counted = table.scan([*Key._fields, "file", "offset_s", "flags", "width", "height"])
    found = streamed(database, MISREAD, {"half_width": list(map(list, HALF_WIDTH_SIZES))}, counted=counted)
    changes.add(Change(Key(*key), key[0], settings="misread") for key in found)
