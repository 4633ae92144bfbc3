"""The command that runs a whole deployment on one machine."""

from pathlib import Path
from typing import Annotated

import typer


def services(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", description="It keeps the data.")] = Path("cpnet-services"),
    workers: Annotated[int, typer.Option(ge=0, le=64, metavar="N", description="Ray worker nodes.")] = 2,
) -> None:
    """Run SeaweedFS (S3), MLflow on PostgreSQL and a Ray cluster as local processes, until Ctrl-C."""
    from pipelines.cluster.services import serve

    serve(folder.resolve(), workers)
