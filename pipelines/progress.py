"""Progress, on standard error, so that standard output holds only results."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

log = logging.getLogger(__name__)
PLAIN_INTERVAL_S = 15.0
Update = Callable[[float, str], None]


@contextmanager
def progress(title: str, shown: bool = True) -> Iterator[Update]:
    """Show progress, through the `update(share done, detail)` that it yields: a bar if `shown`, else log lines."""
    console = Console(stderr=True)
    columns = (TextColumn(title), BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    first: tuple[float, float] | None = None
    last_line = time.monotonic()
    with Progress(*columns, console=console, disable=not (shown and console.is_terminal), redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=1)

        def update(done: float, detail: str) -> None:
            nonlocal first, last_line
            now = time.monotonic()
            first = first or (now, done)
            if done > first[1]:
                detail += f", {timedelta(seconds=round((1 - done) * (now - first[0]) / (done - first[1])))} left"
            bar.update(task, completed=done, description=detail)
            if not (shown and console.is_terminal) and now - last_line >= PLAIN_INTERVAL_S:
                last_line = now
                log.info("%s %.0f%%: %s", title, 100 * done, detail)

        yield update
