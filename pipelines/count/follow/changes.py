"""What is to become of earlier sources' rows, and the one commit that does it."""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

import duckdb
import pyarrow as pa

from pipelines.results.peaks import copy_peaks
from pipelines.results.profiles import copy_profiles
from pipelines.results.table import SCHEMA, CountsTable, sql_in

BATCH = 50_000
KEY = ("source", "version", "path_day")
RENEWED = ("source", "file", "version", "path_day", "camera", "feed", "settings", "unit", "units", "retry")
CHANGES = pa.schema(
    [SCHEMA.field(name).with_name(f"old_{name}") for name in KEY] + [SCHEMA.field(name) for name in RENEWED]
)
RENEW = """
CREATE TABLE renewed AS
SELECT stored.* REPLACE (
    coalesce(new.source, stored.source) AS source, coalesce(new.file, stored.file) AS file,
    coalesce(new.version, stored.version) AS version, coalesce(new.path_day, stored.path_day) AS path_day,
    coalesce(new.camera, stored.camera) AS camera, coalesce(new.settings, stored.settings) AS settings,
    coalesce(new.unit, stored.unit) AS unit, coalesce(new.units, stored.units) AS units,
    coalesce(new.retry, stored.retry) OR (stored.gave_way AND new.camera IS NOT NULL) IS TRUE AS retry,
    CASE WHEN stored.offset_s IS NOT NULL AND stored.timestamp IS NOT NULL
        AND NOT list_contains(stored.flags, 'ambiguous_time') THEN coalesce(new.feed, stored.feed) END AS feed
), stored.camera AS old_camera, new.source IS NOT NULL AS is_changed
FROM stored LEFT JOIN (
    SELECT DISTINCT ON (old_source, old_version) * FROM changes ORDER BY old_source, old_version, rowid
) AS new ON stored.source = old_source AND stored.version = old_version
WHERE old_source IS NULL OR new.source IS NOT NULL
"""
# Files that come together under one camera may hold the same moments. Counting them again gives each to one of them.
CONTESTED = """
UPDATE renewed SET retry = true WHERE is_changed AND file IN (
    SELECT file FROM renewed WHERE status = 'ok' AND feed IS NOT NULL
    WINDOW slot AS (PARTITION BY feed, timestamp)
    QUALIFY count(*) OVER slot > 1 AND bool_or(camera IS DISTINCT FROM old_camera) OVER slot
)
"""
RENAMED_DAYS = """
SELECT old_camera, camera, list(DISTINCT timestamp::DATE) FROM renewed
WHERE camera IS DISTINCT FROM old_camera AND timestamp IS NOT NULL GROUP BY old_camera, camera
"""
# One name that becomes several stood for several views.
RENAMED_CAMERAS = """
SELECT old_camera, min(camera), list(DISTINCT model) FROM renewed
WHERE camera <> old_camera AND profile IS NOT NULL GROUP BY old_camera HAVING count(DISTINCT camera) = 1
"""


class Key(NamedTuple):
    """One state of a source, as the table holds it."""

    source: str
    version: str
    path_day: str


class Change(NamedTuple):
    """New values for a source's rows. None keeps a value, and with no new `source` the rows are deleted."""

    old: Key
    source: str | None = None
    file: str | None = None
    version: str | None = None
    path_day: str | None = None
    camera: str | None = None
    feed: str | None = None
    settings: str | None = None
    unit: int | None = None
    units: int | None = None
    retry: bool | None = None


class Changes:
    """Collects changes in the database. Of two for one source, the first holds."""

    def __init__(self, database: duckdb.DuckDBPyConnection, table: CountsTable) -> None:
        self._database, self._table = database, table
        database.execute("DROP TABLE IF EXISTS changes; DROP TABLE IF EXISTS renewed")
        database.from_arrow(CHANGES.empty_table()).create("changes")

    def add(self, changes: Iterable[Change]) -> int:
        """Note these, and return their number. They may be drawn from a query on another cursor."""
        total = 0
        for batch in batched(((*change.old, *change[1:]) for change in changes), BATCH, strict=False):
            self._database.from_arrow(pa.table(list(zip(*batch, strict=True)), schema=CHANGES)).insert_into("changes")
            total += len(batch)
        return total

    def commit(self) -> bool:
        """Rewrite the partitions that they touch, and say whether there were any."""
        database = self._database
        touched = "SELECT old_path_day FROM changes UNION SELECT path_day FROM changes WHERE path_day IS NOT NULL"
        if not (days := [day for (day,) in database.execute(touched).fetchall()]):
            return False
        database.register("stored", self._table.scan(SCHEMA.names, sql_in("path_day", days)))
        database.execute(RENEW)
        database.execute(CONTESTED)
        for old, new, own_days in database.execute(RENAMED_DAYS).fetchall():
            copy_peaks(self._table.url, old, new, own_days)
        for old, new, models in database.execute(RENAMED_CAMERAS).fetchall():
            copy_profiles(self._table.url, old, new, models)
        rows = database.sql("SELECT * EXCLUDE (old_camera, is_changed) FROM renewed").to_arrow_reader(BATCH)
        self._table.commit(rows.cast(SCHEMA), sql_in("path_day", days))
        return True
