"""What a night costs before any counting, as the history grows.

    python benchmarks/planning.py [--frames 1000000] [--frames-per-file 1]
    python benchmarks/planning.py --nights 365

The archive's files are real but empty, as planning opens none. Their rows are written through the product's table.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipelines import storage
from pipelines.count.job import Footage, Job, Output, ResolvedModel
from pipelines.count.plan import plan
from pipelines.count.summary import Summary
from pipelines.results.table import SCHEMA, CountsTable

FIRST_DAY = date(2025, 1, 1)
CAMERAS = 20
NEW_FILES = 100


def job_for(folder: Path, since: str | None = None) -> Job:
    footage = Footage.select(folder / "archive", since=since)
    return Job(footage, Output(folder / "results"), models={None: ResolvedModel("model")})


def add_files(folder: Path, day: date, files: int) -> str:
    for camera in range(CAMERAS):
        os.makedirs(place := folder / f"archive/{day}/camera-{camera}")
        for number in range(camera, files, CAMERAS):
            os.mknod(f"{place}/{number:06}.mp4")
    return str(folder / f"archive/{day}")


def rows_for(folder: Path, day: date, files: int, frames_per_file: int) -> pa.Table:
    listed = list(storage.walk(add_files(folder, day, files)))
    which = np.arange(files * frames_per_file) // frames_per_file
    urls = pa.array([file.url for file in listed]).take(which)
    seconds = np.arange(len(which)) % 86400
    columns = {
        "source": urls,
        "file": urls,
        "camera": pa.array([file.url.split("/")[-2] for file in listed]).take(which),
        "version": pa.array([file.version for file in listed]).take(which),
        "offset_s": np.arange(len(which)) % frames_per_file * 10.0,
        "timestamp": (datetime.fromisoformat(f"{day}T00Z").timestamp() + seconds).astype(np.int64) * 10**6,
        "count": np.random.default_rng(0).uniform(0, 500, len(which)),
    }
    same = {"status": "ok", "model": "model", "unit": 0, "units": 1, "retry": False, "path_day": str(day)}
    same["settings"] = (job := job_for(folder)).settings_hash(job.footage.cameras.default, listed[0].url)
    arrays = [columns.get(f.name, pa.repeat(pa.scalar(same.get(f.name), f.type), len(which))) for f in SCHEMA]
    return pa.table(arrays, schema=SCHEMA)


def measure(folder: Path, since: str | None) -> None:
    started, job, summary = time.perf_counter(), job_for(folder, since), Summary()
    table = CountsTable.open(job.output.folder)
    opened_s = time.perf_counter() - started
    with plan(job, table, summary, may_write=True) as planned:
        new = sum(1 for _ in planned.pending)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{'--since ' + since if since else 'full sweep'}: table opened in {opened_s:.2f} s, planned in "
        f"{time.perf_counter() - started:.2f} s and {megabytes:.0f} MB; "
        f"{summary.files.unchanged:,} unchanged, {new} new"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--frames-per-file", type=int, default=1)
    parser.add_argument("--frames-per-night", type=int, default=50_000)
    parser.add_argument("--nights", type=int, help="simulate this many nights, each of three commits and a compaction")
    parser.add_argument("--measure", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(Path(options.measure[0]), (options.measure[1:] or [None])[0])
        return
    nights = options.nights or options.frames // options.frames_per_night
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        table = CountsTable.create(str(folder / "results"))
        for night in range(nights):
            files = options.frames_per_night // options.frames_per_file
            rows = rows_for(folder, FIRST_DAY + timedelta(night), files, options.frames_per_file)
            for batch in rows.to_batches(-(-len(rows) // (3 if options.nights else 1))):
                table.commit(pa.table(batch), None)
            if options.nights:
                table.compact()
        add_files(folder, FIRST_DAY + timedelta(nights), NEW_FILES)
        print(f"{nights} nights, {nights * len(rows):,} frames in {nights * files:,} files", flush=True)
        for since in ([], [str(FIRST_DAY + timedelta(nights - 1))]):
            # A shell in between, as a child would inherit this process's peak memory.
            command = [sys.executable, __file__, "--measure", folder, *since]
            subprocess.run(["sh", "-c", '"$@"; exit $?', "sh", *command], check=True)


if __name__ == "__main__":
    main()
