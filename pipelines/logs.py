"""Sends the log to the terminal or to a file. INFO is what a user sees by default, and DEBUG is each step."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO


def escaped(text: str) -> str:
    """Spell out control characters, so that a file's name can neither steer a terminal nor forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _Lines(logging.Handler):
    def __init__(self, verbose: bool, file: IO[str] | None) -> None:
        super().__init__(logging.DEBUG if verbose else logging.INFO)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s" * verbose, "%Y-%m-%dT%H:%M:%S%z"))
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar replaces sys.stderr while it is shown.
        print(escaped(self.format(record)), file=self.file or sys.stderr, flush=True)


@contextmanager
def logging_to(file: IO[str] | None = None, *, verbose: bool) -> Iterator[None]:
    """Write the log to `file`, or to standard error, for the block. If `verbose`: all of it, with times."""
    handler = _Lines(verbose, file)
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("cpnet", "pipelines")):
            if any(isinstance(outer, _Lines) and outer.file is file for outer in logger.handlers):
                continue  # A command that runs others, as the demo does, already shows their log.
            stack.callback(logger.setLevel, logger.level)
            stack.callback(logger.removeHandler, handler)
            logger.setLevel(min(handler.level, logger.getEffectiveLevel()))
            logger.addHandler(handler)
        yield
