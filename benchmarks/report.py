"""Builds the report for 50 cameras, 30 days and a frame a minute, and opens it in Chromium.

python -m benchmarks.report [--keep DIR]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipelines.results.table import ZONE, CountsTable
from tests.support.results import browser_page, minutes_table

CAMERAS, MINUTES = 50, 30 * 1440
CAMERA = """
  camera-{:02}:
    size: [100, 100]
    limit: 290
    zones:
      queue: {{polygon: [[0, 0], [40, 0], [40, 100], [0, 100]], area_m2: 40, limit: 3/m2}}
      floor: {{polygon: [[40, 0], [100, 0], [100, 100], [40, 100]]}}"""


def write_results(folder: Path) -> None:
    rng, table, parts = np.random.default_rng(0), CountsTable.create(str(folder)), []
    for camera in range(CAMERAS):
        minutes = np.arange(MINUTES)
        if camera % 10 == 3:
            minutes = minutes[(minutes < 500 * camera) | (minutes > 600 * camera)]
        daylight = np.maximum(0, np.sin((minutes / 1440 - 0.25) * 2 * np.pi)) * (1 + (minutes // 1440 % 7 > 4))
        counts = rng.poisson(3 + daylight * rng.uniform(30, 150)) * rng.normal(1, 0.03, len(minutes))
        names = pa.array(["queue", "floor"]).take(np.tile([0, 1], len(counts)))
        shares = pa.array(np.outer(counts, [0.4, 0.6]).ravel())
        pairs = pa.StructArray.from_arrays([names, shares, pa.nulls(len(names), pa.float64())], fields=list(ZONE))
        zones = pa.ListArray.from_arrays(np.arange(0, len(pairs) + 1, 2, np.int32), pairs)
        days = pa.array([f"day-{day}" for day in range(30)]).take(minutes // 1440)
        parts.append(minutes_table(f"camera-{camera:02}", minutes, counts, zones=zones, path_day=days))
    table.commit(pa.concat_tables(parts), None)
    groups = "\ngroups:\n  north: {cameras: [camera-00, camera-01, camera-02, camera-03], limit: 700}"
    cameras = "".join(map(CAMERA.format, range(CAMERAS)))
    (folder / "cameras.yaml").write_text(f"display_timezone: Europe/Berlin\nalert_after: 5m\ncameras:{cameras}{groups}")


def measure(folder: Path) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-m", "pipelines.cli", "report", folder, "--cameras", folder / "cameras.yaml"]
    subprocess.run(command, check=True)
    print(f"built in {time.perf_counter() - started:.1f} s; {(folder / 'report.html').stat().st_size / 1e6:.1f} MB")
    with browser_page() as (page, complaints):
        started = time.perf_counter()
        page.goto((folder / "report.html").as_uri())
        loaded_s = time.perf_counter() - started
        page.locator(".charts").first.scroll_into_view_if_needed()
        page.locator(".week .main-svg").first.wait_for()
        print(
            f"loaded in {loaded_s:.2f} s, first charts in {time.perf_counter() - started:.2f} s; errors: {complaints}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        place = (parser.parse_args().keep or Path(scratch)).resolve()
        if not CountsTable.open(str(place)):
            write_results(place)
        measure(place)
