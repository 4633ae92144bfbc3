"""Tells apart two cameras of one name, such as north/cam1 and south/cam1, from one camera that lies in two places."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from itertools import pairwise

import duckdb

from cpnet.cameras.config import Cameras
from cpnet.cameras.origin import find_origin, sorting_part
from cpnet.errors import UsageError
from cpnet.media.times import day_in_path

MIN_TURNS = 4
"""How often two places' files must alternate within a day. Footage that was split by age changes place once."""
SHARED_NAMES = """
SELECT camera, list(DISTINCT site) FROM listing WHERE site IS NOT NULL AND NOT is_archive
GROUP BY camera HAVING count(DISTINCT site) > 1
"""
# The last files of a day are enough to show it, however long the history is.
FILES = """
SELECT coalesce(alias, url), root, size, site FROM listing WHERE camera = ? AND site IS NOT NULL AND NOT is_archive
QUALIFY count(DISTINCT site) OVER (PARTITION BY day) > 1 ORDER BY day DESC, parse_filename(url) DESC, url LIMIT 5000
"""


def qualified_names(database: duckdb.DuckDBPyConnection, cameras: Cameras) -> set[str]:
    """Name, with as many parent folders as they need, the cameras that record side by side under one name."""
    qualified = set()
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
    if any(len(set(sizes.values())) > 1 for sizes in moments.values()):
        return True
    alone = sorted(pair for pair in starts.items() if len(moments[pair[0]]) == 1)
    turns = Counter(
        earlier.date()
        for (earlier, one), (later, other) in pairwise(alone)
        if one != other and later - earlier < timedelta(hours=1)
    )
    return max(turns.values(), default=0) >= MIN_TURNS


def _telling_end(folder: list[str], folders: list[list[str]]) -> list[str]:
    for length in range(2, len(folder)):
        if sum(other[-length:] == folder[-length:] for other in folders) == 1:
            return folder[-length:]
    return folder
