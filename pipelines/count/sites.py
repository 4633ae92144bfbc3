"""Tells apart two cameras of one name, such as north/cam1 and south/cam1, from one camera that lies in two places."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from itertools import pairwise

import duckdb

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import find_origin, sorting_part
from cpnet.errors import UsageError
from cpnet.media.times import day_in_path
from pipelines.count.follow.leftovers import Existence
from pipelines.count.listing import former_origin, top_of
from pipelines.results.scratch import streamed
from pipelines.results.table import SCHEMA, UNDATED, CountsTable, sql_in

MIN_TURNS = 4
"""How often two places' files must alternate within a day. Footage that was split by age changes place once."""
REMEMBERED = timedelta(days=7)
NEW_DAYS = "SELECT DISTINCT day FROM listing ANTI JOIN units ON url = file"
# What other runs have counted, on the days of this run's new files, under the names of this run's cameras.
NEIGHBOURS = """
CREATE TABLE neighbours AS SELECT DISTINCT source, version, path_day, file, camera
FROM counted ANTI JOIN listing ON file = url WHERE source = file AND camera IN (SELECT camera FROM listing)
"""
PLACED = """
CREATE VIEW placed AS
SELECT coalesce(alias, url) AS path, root, size, site, camera, day
FROM listing WHERE site IS NOT NULL AND NOT is_archive
UNION ALL SELECT file, root, try_cast(split_part(version, '-', 1) AS BIGINT), site, camera, path_day
FROM neighbours JOIN folders ON parse_dirpath(file) = folder
"""
SHARED_NAMES = "SELECT camera, list(DISTINCT site) FROM placed GROUP BY camera HAVING count(DISTINCT site) > 1"
# The last files of a day are enough to show it, however long the history is.
FILES = """
SELECT path, root, size, site FROM placed WHERE camera = ?
QUALIFY count(DISTINCT site) OVER (PARTITION BY day) > 1 ORDER BY day DESC, parse_filename(path) DESC, path LIMIT 5000
"""


def qualified_names(database: duckdb.DuckDBPyConnection, cameras: Cameras, table: CountsTable | None) -> set[str]:
    """Name, with as many parent folders as they need, the cameras that record side by side under one name.

    It reads the database's `listing` and `units`, and adds `neighbours`.
    """
    days = [day for (day,) in database.execute(NEW_DAYS).fetchall()]
    columns = ["source", "version", "path_day", "file", "camera"]
    database.register(
        "counted", table.scan(columns, sql_in("path_day", days)) if table and days else SCHEMA.empty_table()
    )
    database.execute(NEIGHBOURS)
    database.execute("CREATE TABLE folders (folder VARCHAR, root VARCHAR, site VARCHAR)")
    exists = Existence()
    for folder, file in streamed(database, "SELECT parse_dirpath(file), max(file) FROM neighbours GROUP BY 1"):
        if (site := former_origin(cameras, file, file).site) is not None and exists(file):
            database.execute("INSERT INTO folders VALUES (?, ?, ?)", [folder, top_of(file), site])
    database.execute(PLACED)
    qualified = {name for (name,) in database.execute("SELECT DISTINCT qualified FROM units").fetchall() if name}
    if table and (dated := set(days) - {UNDATED}):
        qualified |= _lately_qualified(table, date.fromisoformat(max(dated)))
    for name, sites in database.execute(SHARED_NAMES).fetchall():
        is_listed = name in cameras.named
        if not _record_side_by_side(cameras, database.execute(FILES, [name]).fetchall(), dated_only=is_listed):
            continue
        folders = [[*site.split("/"), name] for site in sorted(sites)]
        own = ["/".join(_telling_end(folder, folders)) for folder in folders]
        if is_listed:
            raise UsageError(
                f"{' and '.join(own)} are different cameras, but the cameras file knows them both as {name}; "
                "list each under its longer name, or count only one"
            )
        qualified.update(own)
    return qualified


def _lately_qualified(table: CountsTable, day: date) -> set[str]:
    """A camera keeps its longer name on a day when its namesake records nothing."""
    lately = f"path_day >= '{day - REMEMBERED}' AND path_day <= '{day}' AND camera LIKE '%/%'"
    return {name for batch in table.scan(["camera"], lately) for name in batch["camera"].unique().to_pylist()}


def _record_side_by_side(cameras: Cameras, files: Iterable[tuple[str, str, int, str]], dated_only: bool) -> bool:
    """Whether two places have different files for one moment. Files of one size are taken for copies."""
    moments: dict[object, dict[str, int]] = defaultdict(dict)
    starts = {}
    for path, root, size, site in files:
        span = find_origin(cameras, path, root).span()
        if span or day_in_path(path) or not dated_only:
            moments[span[0] if span else sorting_part(path)][site] = size
        if span:
            starts[span[0]] = site
    shared = Counter(len(set(sizes.values())) > 1 for sizes in moments.values() if len(sizes) > 1)
    if shared:  # A backup may have caught a file while it was growing.
        return shared[True] > shared[False]
    turns = Counter(
        earlier.date()
        for (earlier, one), (later, other) in pairwise(sorted(starts.items()))
        if one != other and later - earlier < timedelta(hours=1)
    )
    return max(turns.values(), default=0) >= MIN_TURNS


def _telling_end(folder: list[str], folders: list[list[str]]) -> list[str]:
    for length in range(2, len(folder)):
        if sum(other[-length:] == folder[-length:] for other in folders) == 1:
            return folder[-length:]
    return folder
