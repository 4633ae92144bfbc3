"""A child process that runs the Reader, so that a file can crash or hang it and cost only its own row."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cpnet.errors import CpnetError, UnreadableError
from pipelines.footage.reader import Reader, TransientError
from pipelines.storage import File, is_local

START_TIMEOUT_S = 120
SEND_BUFFER_BYTES = 4 * 2**20
_threads = threading.local()


class _Died(Exception):
    pass


class Connection:
    """Objects over a socket. Unlike multiprocessing's, it moves a frame's pixels without copies on the way."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._incoming = end, end.makefile("rb")
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)

    def send(self, message: object) -> None:
        """Send one object."""
        with self._end.makefile("wb") as outgoing:
            pickle.dump(message, outgoing, pickle.HIGHEST_PROTOCOL)

    def receive(self, timeout_s: float | None = None) -> Any:
        """Wait for one object. It raises EOFError if the other end has gone."""
        self._end.settimeout(timeout_s)
        try:
            return pickle.load(self._incoming)
        except pickle.UnpicklingError:  # Cut off in mid-message.
            raise EOFError from None

    def close(self) -> None:
        """Close this end."""
        self._incoming.close()
        self._end.close()


class Decoder:
    """The parent's handle on a decoder process, which it starts and restarts as needed."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._is_busy, self._account = False, _account()

    def ask(self, timeout_s: float, request: str, file: File, *arguments: Any) -> Iterator[Any]:
        """Yield the Reader's answers to a request. `timeout_s` limits the time without any progress."""
        # A program may turn to another store or other keys, which a running process would not see.
        if not is_local(file.url) and (account := _account()) != self._account:
            self.close()
            self._account = account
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
                    kind = TransientError if str(death) == "SIGKILL" else UnreadableError
                    raise kind(f"it crashed the decoder ({death}); convert or export it again") from None

    def _exchange(self, timeout_s: float, message: tuple[Any, ...]) -> Iterator[Any]:
        if self._is_busy:  # A caller that failed has left its answers unread.
            self.close()
        process, connection = child = self._child = self._child or _start()
        self._is_busy, idle = True, False
        try:
            connection.send((timeout_s, message))
            while not idle:
                kind, value = connection.receive(timeout_s)
                idle = kind == "done"
                if kind == "answer":
                    yield value
        except TimeoutError:
            raise TransientError(f"it hung the decoder for {timeout_s:g} s; convert or export it again") from None
        except (EOFError, OSError):
            code = process.wait()
            raise _Died(signal.Signals(-code).name if code < 0 else f"exit status {code}") from None
        finally:
            if self._child is child:
                self._is_busy = False
                if not idle:
                    self.close()
        if value:
            raise value

    def close(self) -> None:
        """End the process."""
        if self._child:
            (process, connection), self._child = self._child, None
            process.kill()
            connection.close()
            with suppress(subprocess.TimeoutExpired):  # A process stuck on a dead mount cannot be killed.
                process.wait(1)

    def __del__(self) -> None:
        self.close()


def decoder() -> Decoder:
    """Return this thread's own Decoder, which lasts as long as the thread."""
    if not hasattr(_threads, "decoder"):
        _threads.decoder = Decoder()
    mine: Decoder = _threads.decoder
    return mine


def _account() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith("AWS_")}


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    end, theirs = socket.socketpair()
    # The path carries a Ray job's working directory; one thread is all that a decoder gets.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    with theirs:
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=[theirs.fileno()])
    ours = Connection(end)
    with suppress(EOFError, TimeoutError):
        ours.receive(START_TIMEOUT_S)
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
        timeout_s, message = connection.receive()
        send("alive")
        try:
            for answer in reader.answer(*message):
                send("answer", answer)
        except (UnreadableError, TransientError) as error:
            send("done", error)
        else:
            send("done")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(socket.socket(fileno=int(sys.argv[1]))))
