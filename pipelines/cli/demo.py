"""The whole flow on generated data, through the same commands that a user types."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from cpnet.errors import UsageError

MARKER = ".cpnet-demo"
# The demo must reach no real cluster, registry or checkpoints.
PRODUCTION = ("RAY_ADDRESS", "CPNET_CHECKPOINTS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID")
CAMERAS = """\
path: '{camera}/%Y-%m-%d/%H.%M.%S.mp4'
timezone: UTC
cameras:
  gate:
    size: [160, 120]
    limit: 48
    zones:
      turnstiles: {polygon: [[0, 0], [80, 0], [80, 120], [0, 120]], area_m2: 8, limit: 2/m2}
      forecourt: {polygon: [[80, 0], [160, 0], [160, 120], [80, 120]]}
  hall:
    limit: 60
groups:
  site: {cameras: [gate, hall], limit: 100}
"""


def demo(
    context: typer.Context, folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo-output")
) -> None:
    """Prepare, train, register, count and report on generated data. It downloads nothing."""
    import shutil

    from pipelines.cluster.connection import ray_cluster
    from pipelines.datasets import synthetic

    if (folder / MARKER).exists():
        shutil.rmtree(folder)
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use; give the demo a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    for name in PRODUCTION:
        os.environ.pop(name, None)
    os.environ["CPNET_HOME"] = str((folder / "home").resolve())
    synthetic.write_dataset(folder / "labelled", train=64, test=16)
    synthetic.write_archive(folder / "archive")
    (folder / "cameras.yaml").write_text(CAMERAS)

    def cpnet(command: str) -> None:
        arguments = [word.format(folder) for word in command.split()]
        print(f"\n$ cpnet {shlex.join(arguments)}", flush=True)
        if status := context.find_root().command.main(arguments, standalone_mode=False):
            raise typer.Exit(status)

    with ray_cluster():
        cpnet("prepare {}/labelled --out {}/prepared")
        cpnet("train {}/prepared --recipe tiny --epochs 25 --register demo")
        cpnet("evaluate {}/prepared --model models:/demo/1")
        cpnet("count {}/archive --cameras {}/cameras.yaml --model models:/demo/1 --out {}/results --keep-peaks")
    cpnet("results {}/results --until 2025-01-10T08:00:30")
    print(f"\nThe results are in {folder.resolve()}/results/counts.delta.")
    cpnet("report {}/results")
