"""Times `status`, `results --by` and `report` for 200 cameras at a frame a minute, and opens the page in Chromium.

python -m benchmarks.report [--days 30] [--keep DIR]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipelines.results.redrawn import LAST
from pipelines.results.table import ZONE, CountsTable
from tests.support.results import START, browser_page, minutes_table

CAMERAS = 200
CAMERA = """
  camera-{:02}:
    size: [100, 100]
    limit: 290
    zones:
      queue: {{polygon: [[0, 0], [40, 0], [40, 100], [0, 100]], area_m2: 40, limit: 3/m2}}
      floor: {{polygon: [[40, 0], [100, 0], [100, 100], [40, 100]]}}"""


def write_results(folder: Path, days: int) -> None:
    """It ends now. Each night is one commit, as a nightly count would leave it."""
    rng, table = np.random.default_rng(0), CountsTable.create(str(folder))
    first = int(time.time() - START.timestamp()) // 60 - days * 1440
    for day in range(days):
        parts, name = [], f"{START + timedelta(minutes=first, days=day):%Y-%m-%d}"
        for camera in range(CAMERAS):
            minutes = first + day * 1440 + np.arange(1440 - 110 * (camera % 10 == 3 and day % 7 == 2))
            daylight = np.maximum(0, np.sin((minutes / 1440 - 0.25) * 2 * np.pi)) * (1 + (minutes // 1440 % 7 > 4))
            counts = rng.poisson(3 + daylight * (30 + camera * 37 % 120)) * rng.normal(1, 0.03, len(minutes))
            names = pa.array(["queue", "floor"]).take(np.tile([0, 1], len(counts)))
            shares = pa.array(np.outer(counts, [0.4, 0.6]).ravel())
            pairs = pa.StructArray.from_arrays([names, shares, pa.nulls(len(names), pa.float64())], fields=list(ZONE))
            columns = {
                "zones": pa.ListArray.from_arrays(np.arange(0, len(pairs) + 1, 2, np.int32), pairs),
                "frame_hash": pa.array(np.frombuffer(rng.bytes(8 * len(counts)).hex().encode(), "S16"), pa.string()),
                "path_day": pa.repeat(name, len(counts)),
            }
            parts.append(minutes_table(f"camera-{camera:02}", minutes, counts, **columns))
        table.commit(pa.concat_tables(parts), None)
    table.compact()
    groups = "\ngroups:\n  north: {cameras: [camera-00, camera-01, camera-02, camera-03], limit: 700}"
    cameras = "".join(map(CAMERA.format, range(CAMERAS)))
    (folder / LAST).write_text(f"display_timezone: Europe/Berlin\nalert_after: 5m\ncameras:{cameras}{groups}")


def timed(*arguments) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "pipelines.cli", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    spent = f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"
    print(arguments[0], *arguments[2:], f"| exit status {os.waitstatus_to_exitcode(status)}, {spent}", flush=True)


def measure(folder: Path) -> None:
    timed("status", folder, "--since", "1d")
    for form in ((), ("--json",), ("--to", folder / "hours.csv"), ("--to", folder / "hours.parquet")):
        timed("results", folder, "--since", "30d", "--by", "1h", *form)
    timed("report", folder, "--since", "30d")
    print(f"the page has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    with browser_page() as (page, complaints):
        started = time.perf_counter()
        page.goto((folder / "report.html").as_uri())
        loaded_s = time.perf_counter() - started
        page.locator(".charts").first.scroll_into_view_if_needed()
        page.locator(".week svg").first.wait_for()
        print(
            f"loaded in {loaded_s:.2f} s, first charts in {time.perf_counter() - started:.2f} s; errors: {complaints}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        place = (options.keep or Path(scratch)).resolve()
        if not CountsTable.open(str(place)):
            write_results(place, options.days)
        measure(place)
