"""A child process that runs the Reader, so that a file can crash or hang it and cost only its own row."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from cpnet.errors import CpnetError, UnreadableError
from pipelines.count.reader import PassingError, Reader
from pipelines.storage import File

START_TIMEOUT_S = 120
_threads = threading.local()


class _Died(Exception):
    pass


class Decoder:
    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def ask(self, timeout_s: float, request: str, file: File, *arguments: Any) -> Iterator[Any]:
        """The Reader's answers. `timeout_s` limits the time without any progress."""
        given = 0
        # One death may be someone else's doing. A second on the same request is the file's.
        for last_try in (False, True):
            try:
                for number, answer in enumerate(self._exchange(timeout_s, (request, file, *arguments))):
                    if number >= given:
                        given += 1
                        yield answer
                return
            except _Died as death:
                if last_try:
                    # SIGKILL comes from outside, most often because memory ran out.
                    kind = PassingError if str(death) == "SIGKILL" else UnreadableError
                    raise kind(f"it crashed the decoder ({death}); convert or export it again") from None

    def _exchange(self, timeout_s: float, message: tuple[Any, ...]) -> Iterator[Any]:
        process, connection = self._child = self._child or _start()
        idle = False
        try:
            connection.send((timeout_s, message))
            while not idle:
                if not connection.poll(timeout_s):
                    raise PassingError(f"it hung the decoder for {timeout_s:g} s; convert or export it again")
                kind, value = connection.recv()
                idle = kind == "done"
                if kind == "answer":
                    yield value
        except (EOFError, OSError):
            code = process.wait()
            raise _Died(signal.Signals(-code).name if code < 0 else f"exit status {code}") from None
        finally:
            if not idle:
                self.close()
        if value:
            raise value

    def close(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            process.kill()
            connection.close()
            with suppress(subprocess.TimeoutExpired):  # A process stuck on a dead mount cannot be killed.
                process.wait(1)

    def __del__(self) -> None:
        self.close()


def decoder() -> Decoder:
    """This thread's own, which lasts as long as the thread."""
    if not hasattr(_threads, "decoder"):
        _threads.decoder = Decoder()
    mine: Decoder = _threads.decoder
    return mine


def _start() -> tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = Pipe()
    # The path carries a Ray job's working directory; one thread is all that a decoder gets.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    with theirs:
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=[theirs.fileno()])
    with suppress(EOFError):
        if ours.poll(START_TIMEOUT_S):
            ours.recv()
            return process, ours
    process.kill()
    raise CpnetError("the decoder process did not start")


def _serve(connection: Connection) -> None:
    timeout_s = 0.0

    def send(kind: str, value: object = None) -> None:
        signal.alarm(0)
        connection.send((kind, value))
        if kind != "done":
            # If the parent is killed, nobody else would end a decoder that hangs.
            signal.alarm(round(timeout_s) + 10)

    reader = Reader(heartbeat=lambda: send("alive"))
    send("done")
    while True:
        timeout_s, message = connection.recv()
        send("alive")
        try:
            for answer in reader.answer(*message):
                send("answer", answer)
        except (UnreadableError, PassingError) as error:
            send("done", error)
        else:
            send("done")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
