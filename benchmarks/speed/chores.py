"""The commands beside `count`, on a small and a large input."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

import cpnet
from benchmarks.speed.common import Bench, cpnet_command, report, timed
from cpnet.maps.zone_counts import pack_coarse
from pipelines.results.table import CountsTable
from tests.support.results import minutes_table

ZONES = """
  camera-{}:
    size: [100, 100]
    zones:
      queue: {{polygon: [[0, 0], [40, 0], [30, 100], [0, 100]]}}
      floor: {{polygon: [[40, 0], [100, 0], [100, 100], [30, 100]]}}"""


def chores(bench: Bench) -> None:
    """`prepare`, `evaluate`, `sample`, `rezone`, `results` and `report`, each from a cold process."""
    counter = cpnet.load()
    for size, images, cameras in (("small", 10, 1), ("large", bench.sized(300), bench.sized(100))):
        (folder := bench.scratch / f"chores-{size}").mkdir()
        photos = bench.photos("B", images)
        bare_s, results = timed(list, counter.map(photos))
        report(f"{size}: {images} images, {cameras * 1440:,} rows", f"only counting the images {bare_s:.1f} s")
        data, table, zones = _copied(bench, photos, folder), _day(results, cameras, folder), folder / "cameras.yaml"
        zones.write_text("cameras:" + "".join(map(ZONES.format, range(cameras))))
        for command in (
            ("prepare", data, "--out", folder / "prepared"),
            ("evaluate", data),
            ("sample", data / "test_data/images", "--out", folder / "sample", "-n", min(40, images // 2)),
            ("rezone", table, "--cameras", zones),
            ("results", table, "--to", folder / "rows.csv"),
            ("report", table, "--since", "2000-01-01"),
        ):
            report(f"  {command[0]}", f"{timed(cpnet_command, *command)[0]:.1f} s")


def _copied(bench: Bench, photos: list[Path], folder: Path) -> Path:
    part = folder / bench.part("B").name
    for photo in photos:
        for path in (photo, next(photo.parents[1].glob(f"*/GT_{photo.stem}.mat"))):
            (copy := part / path.relative_to(bench.part("B"))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return part


def _day(results: list[cpnet.Result], cameras: int, folder: Path) -> Path:
    """A frame a minute from each camera, as --keep-density stores them."""
    shown = np.arange(1440) % len(results)
    densities = pa.array([pack_coarse(result.density, result.grid, None) for result in results]).take(shown)
    counts, settings = np.array([result.count for result in results])[shown], pa.repeat("", 1440)
    own = {"density": densities, "settings": settings, "file": pa.repeat("a.mp4", 1440)}
    days = [minutes_table(f"camera-{n}", np.arange(1440), counts, **own) for n in range(cameras)]
    CountsTable.create(str(table := folder / "results")).commit(pa.concat_tables(days), None)
    return table
