"""Options and exit statuses that several commands share."""

from typing import Annotated

import typer

UNFINISHED, BAD_USAGE, SOME_FAILED = 1, 2, 3

REFERENCES = "A bundled name, a .safetensors file, models:/NAME/VERSION or models:/NAME@ALIAS."
Model = Annotated[str, typer.Option(metavar="REF", help=REFERENCES)]
Exact = Annotated[bool, typer.Option("--exact", help="Plain float32 PyTorch: slower, and the reference.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MAX_SIDE = typer.Option(min=64, max=8192, metavar="PIXELS", help="Shrink larger images to this long side.")


def finish(failures: int) -> None:
    if failures:
        raise typer.Exit(SOME_FAILED)
