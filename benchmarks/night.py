"""What a night costs the driver: 200 cameras and 288,000 frames, with a tiny model, on three Ray worker nodes.

python -m benchmarks.night [--stills] [--instant 500]
"""

import argparse
import os
import random
import resource
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

from pipelines.cluster.connection import ray_cluster, without_cloud_probes
from pipelines.cluster.environment import quieten_libraries
from pipelines.cluster.services import free_ports, node_command
from pipelines.count import engines
from pipelines.count.job import Footage, Output
from pipelines.count.run import count_archive
from pipelines.count.stages import Counted, ItemRows, blank_row
from pipelines.count.units import Segment
from pipelines.models import tracking
from tests.support.footage import scene, write_photo, write_video
from tests.support.processes import started, wait_until

NODES = 3
MODEL = """
import sys, pathlib
from cpnet.network.architecture import Architecture
from cpnet.network.model import CPNet
from cpnet.weights import encode_weights
shape = Architecture(front_width_divisor=16, branches=0, branch_width=4, iem=False, fusion="joined",
                     regression_widths=(4, 4))
pathlib.Path(sys.argv[1]).write_bytes(encode_weights(CPNet(shape).state_dict(), shape, 2048, {"steps": 1}))
"""


def instant_workers(*settings: object):
    """In place of decoding and the model: rows at once, so that the driver never waits."""

    def rows_of(unit, item) -> ItemRows:
        start = item.start if isinstance(item, Segment) else item.origin.start(None, "", 0, timedelta())
        rows = [blank_row(settings[0], unit, item, start, slot) for slot in getattr(item, "slots", [None])]
        for row in rows:
            row.update(status="ok", count=random.random(), width=1920, height=1080, frame_hash=secrets.token_hex(8))
            row["view"] = None if row["offset_s"] is None else secrets.token_bytes(48)
        return ItemRows(rows, start, False)

    return lambda units: [Counted(unit, [rows_of(unit, item) for item in unit.items]) for unit in units]


def write_night(folder: Path, cameras: int, stills: bool) -> None:
    """A file for each hour, or else for each minute."""
    for camera in range(cameras):
        (own := folder / f"camera-{camera:03}/2025-01-10").mkdir(parents=True)
        first = folder.with_name(f"{camera}.jpg" if stills else f"{camera}.mp4")
        if stills:
            write_photo(first, camera, (96, 64))
        else:
            write_video(first, times=[*range(0, 3600, 60), 3599], draw=scene(camera), options={"g": "1"})
        for minute in range(0, 24 * 60, 1 if stills else 60):
            os.link(first, own / f"20250110_{minute // 60:02}{minute % 60:02}00{first.suffix}")


def start_cluster(stack: ExitStack, folder: Path) -> None:
    port, client = free_ports(2)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_ADDRESS=f"127.0.0.1:{port}")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/")
    head = ["--head", f"--port={port}", f"--ray-client-server-port={client}", "--num-cpus=0", "--include-dashboard=no"]
    for number, role in enumerate([head, *[[f"--address=127.0.0.1:{port}", "--num-cpus=1"]] * NODES]):
        command, log = node_command(stack, *role, f"--object-store-memory={2**29}"), folder / f"node-{number}.log"
        stack.enter_context(started(command, log, env=os.environ | without_cloud_probes(folder)))
        wait_until(lambda log=log: "Ray runtime started" in log.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cameras", type=int, default=200)
    parser.add_argument("--stills", action="store_true", help="a picture for each minute, not a video for each hour")
    parser.add_argument("--instant", type=int, metavar="CORES", help="batches as for so many cores, answered at once")
    options = parser.parse_args()
    quieten_libraries()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        os.environ["CPNET_HOME"] = str(folder / "home")
        write_night(folder / "archive", options.cameras, options.stills)
        subprocess.run([sys.executable, "-c", MODEL, model := folder / "tiny.safetensors"], check=True)
        (folder / "cameras.yaml").write_text("path: '{camera}/*/%Y%m%d_%H%M%S.*'\ntimezone: UTC\nevery: 1m\n")
        start_cluster(stack, folder)
        if options.instant:
            batches, largest = engines.shrinking_batches, engines.MAX_BATCH_FRAMES["mobilenetv4"]
            engines.Inference = instant_workers
            engines.shrinking_batches = lambda units, *_: batches(units, largest, options.instant)
        with ray_cluster():
            tracking.client()
            footage = Footage.select(folder / "archive", cameras=folder / "cameras.yaml")
            began_s, began_cpu_s = time.perf_counter(), time.process_time()
            frames = count_archive(footage, Output(folder / "results", calibrate=False), model).frames.counted
            took_s, cpu_s = time.perf_counter() - began_s, time.process_time() - began_cpu_s
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{frames:,} frames in {took_s:.0f} s. The driver: {cpu_s:.1f} s of CPU ({cpu_s / took_s:.0%} of the time),")
    print(f"{peak_gb:.2f} GB at most, and {frames / cpu_s:,.0f} frames for each of its seconds.")


if __name__ == "__main__":
    main()
