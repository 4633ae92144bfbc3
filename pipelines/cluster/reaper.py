"""Ends an embedded Ray's agents when its driver is killed. They would wait a minute for the dead head to answer."""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

POLL_S = 0.1


@contextmanager
def reaping() -> Iterator[Callable[[], object]]:
    """Watch over an embedded Ray's agents. Start Ray inside this, and then call what it yields."""
    with subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, bufsize=0) as reaper:
        assert reaper.stdin
        pipe = reaper.stdin
        try:
            yield lambda: pipe.write(b"started")
        finally:
            reaper.kill()


def _reap(driver: psutil.Process) -> None:
    agents: set[psutil.Process] = set()
    started = False
    while not started:
        started = bool(select.select([sys.stdin], [], [], POLL_S)[0])
        with suppress(psutil.Error):
            agents.update(agent for c in driver.children() if c.name() == "raylet" for agent in c.children())
    sys.stdin.read()  # It returns when the driver is gone.
    for agent in agents:
        with suppress(psutil.Error):
            agent.kill()


if __name__ == "__main__":
    os.setpgrp()  # Out of Ctrl-C's reach.
    _reap(psutil.Process(os.getppid()))
