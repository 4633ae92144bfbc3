"""Times every interface beside its baseline, with accuracy beside each speed.

    python -m benchmarks.speed ShanghaiTech [--only api cold] [--scale 0.1]

The `sources` and `video` sections need SeaweedFS's `weed` on the PATH, and compiling ZIP-N needs a C++ compiler.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.speed import bulk, calibrated, chores, learning, single, video
from benchmarks.speed.common import Bench
from cpnet.runtime.hardware import best_device, cores, has_bfloat16, has_vnni
from pipelines.cluster.environment import quieten_libraries

SECTIONS = {
    section.__name__: section
    for section in (
        *(single.api, single.cold, bulk.stills, bulk.sources, video.video, calibrated.calibrated, single.large),
        *(learning.density, learning.feeding, learning.commands, chores.chores, single.teacher, single.gpu),
    )
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("shanghaitech", type=Path)
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sizes of the jobs")
parser.add_argument("--camera", type=Path, help="a folder of one camera's frames, with a CSV file of image,count")
parser.add_argument("--release", type=Path, help="a checkout of an earlier cpnet, to compare with")
options = parser.parse_args()
quieten_libraries()
print(f"{best_device()}, {cores()} cores, bfloat16: {has_bfloat16()}, VNNI: {has_vnni()}")
with tempfile.TemporaryDirectory() as scratch:
    # A benchmark stays out of the real registry and cluster.
    for name in [name for name in os.environ if name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "CPNET_CHECKPOINTS")]:
        del os.environ[name]
    os.environ["CPNET_HOME"] = f"{scratch}/home"
    for name in options.only:
        print(f"{name}: {SECTIONS[name].__doc__}", flush=True)
        SECTIONS[name](Bench(options.shanghaitech, Path(scratch), options.scale, options.camera, options.release))
