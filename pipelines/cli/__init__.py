"""The `cpnet` command, which only parses and prints. Commands import their work when they run, so `--help` is quick."""

import inspect
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

import cpnet
from cpnet.errors import CpnetError, UsageError, describe
from pipelines.cli import calibrating, counting, demo, learning, reporting, services
from pipelines.cli.options import BAD_USAGE, UNFINISHED
from pipelines.logs import logging_to

INTERRUPTED = 130

Verbose = Annotated[bool, typer.Option("--verbose", "-v", description="Log each step, with its time.")]


def _with_verbose(command: Callable[..., None]) -> Callable[..., None]:
    """The command with one more option, and with its log on standard error."""

    def logged(*, verbose: bool, **options: Any) -> None:
        with logging_to(verbose=verbose):
            command(**options)

    option = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    signature = inspect.signature(command)
    logged.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    logged.__annotations__ = command.__annotations__ | {"verbose": Verbose}
    logged.__name__, logged.__doc__ = command.__name__, command.__doc__
    return logged


app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    *(counting.count, reporting.results, reporting.report, counting.zones, reporting.rezone, counting.sample),
    *(reporting.status, reporting.clip, calibrating.calibrate, calibrating.check),
    *(learning.prepare, learning.train, learning.evaluate, learning.promote, learning.export),
    *(services.services, demo.demo),
):
    app.command()(_with_verbose(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"cpnet {cpnet.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False,
    verbose: Verbose = False,
) -> None:
    """Count crowds in photos and archived footage."""
    context.default_map = {str(context.invoked_subcommand): {"verbose": True}} if verbose else None


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    sys.exit(_run(app, arguments or ["--help"]))


def run_job(command: Callable[..., None], **context_settings: Any) -> None:
    """Run one command as a script of its own."""
    job = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    job.command(context_settings=context_settings)(_with_verbose(command))
    sys.exit(_run(job, sys.argv[1:]))


def _run(application: typer.Typer, arguments: Sequence[str]) -> int:
    """The exit status. A failure is one line; CPNET_DEBUG=1 shows its traceback."""
    # A scheduler stops a job with SIGTERM; treat it as Ctrl-C, which saves what is done.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        status = int(application(list(arguments), standalone_mode=False) or 0)
        if status == INTERRUPTED:
            but = ", without --fresh," if "--fresh" in arguments else ""
            print(f"cpnet: interrupted; the same command{but} resumes", file=sys.stderr, flush=True)
            sys.stdout.flush()
            # Python would wait for a thread that is still decoding.
            os._exit(UNFINISHED)
        return status
    except Exception as error:
        if os.environ.get("CPNET_DEBUG"):
            raise
        if hasattr(error, "format_message"):  # The option parser's errors.
            message, status = error.format_message(), BAD_USAGE
        elif isinstance(error, CpnetError):
            message, status = describe(error), BAD_USAGE if isinstance(error, UsageError) else UNFINISHED
        else:
            message, status = f"{type(error).__name__}: {describe(error)}", UNFINISHED
        print(f"cpnet: {message}", file=sys.stderr)
        return status
