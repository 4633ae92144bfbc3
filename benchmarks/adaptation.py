"""How much 30 labelled frames of a new camera help: a model trained on Part A only, fine-tuned for Part B.

python benchmarks/adaptation.py SHANGHAITECH [--base-epochs 14] [--minutes 4.2]

The 30 frames are every thirteenth of Part B's training images, brought in as CVAT XML.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cpnet.labels.tools import Annotation, cvat
from pipelines.datasets.preparation import load_labelled


def cpnet(*arguments: object, check: bool = True) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "pipelines.cli", *map(str, arguments)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=check)
    print(
        f"cpnet {arguments[0]}: {time.perf_counter() - started:.0f} s, status {finished.returncode}: {finished.stdout}",
        flush=True,
    )
    return finished.stdout


def main(root: Path, folder: Path, base_epochs: int, minutes: float) -> None:
    os.environ["CPNET_HOME"] = str(folder)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    part_a, part_b = (next(root.glob(f"part_{part}*")) for part in "AB")
    (folder / "frames").mkdir()
    images = []
    for example in load_labelled([str(part_b / "train_data")]).examples[::13][:30]:
        (folder / "frames" / Path(example.name).name).write_bytes(bytes(example.image))
        images.append(
            Annotation.of_points(Path(example.name).name, (example.width, example.height), example.points_xy.tolist())
        )
    (folder / "frames/annotations.xml").write_bytes(cvat.write(images))
    cpnet("train", part_a, "--epochs", base_epochs, "--register", "site")
    cpnet("train", folder / "frames", "--init", "models:/site/1", "--minutes", minutes, "--register", "site")

    from pipelines.models import tracking

    tracking.client().set_registered_model_alias("site", "champion", "2")
    # One refused promotion scores both models on the same images.
    verdict = json.loads(cpnet("promote", "models:/site/1", "--data", part_b, "--json", check=False))
    before, after = verdict["candidate_mae"], verdict["champion_mae"]
    print(f"Part B test MAE {before:.1f} -> {after:.1f} ({after / before - 1:+.0%})")
    print(f"The worse model was promoted: {verdict['promoted']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shanghaitech", type=Path)
    parser.add_argument("--base-epochs", type=int, default=14)
    parser.add_argument("--minutes", type=float, default=4.2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.shanghaitech, Path(scratch), options.base_epochs, options.minutes)
