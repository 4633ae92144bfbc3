"""Places to keep files: a disk, moto's S3 server and SeaweedFS. S3 is reached through a relay that can be cut."""

import re
import shutil
import socket
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import pytest
from botocore.config import Config

from cpnet.s3 import S3
from pipelines.cluster.seaweedfs import PORTS, command
from pipelines.cluster.services import free_ports
from tests.support.processes import free_port, is_listening, started, wait_until

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_DEFAULT_REGION": "us-east-1"}


class Relay:
    """Forwards a loopback port to another, noting each request line."""

    def __init__(self, target_port):
        self.port, self.target_port = free_port(), target_port
        self.requests = []
        self.sockets = []
        self.restore()

    def restore(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.sockets.append(listener)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def cut(self):
        for open_socket in self.sockets:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
            open_socket.close()
        self.sockets = []

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection(("127.0.0.1", self.target_port))
                self.sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if request := re.match(rb"([A-Z]+ \S+) HTTP/1", data):
                    self.requests.append(request[1].decode())
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()


class Disk:
    def __init__(self, root):
        self.url = str(root)

    def put(self, folder, name):
        shutil.copytree(folder, Path(self.url, name), dirs_exist_ok=True)
        return f"{self.url}/{name}"


class Bucket:
    def __init__(self, port):
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.url = f"s3://{self.name}"
        self.client = s3_client(port)
        self.client.create_bucket(Bucket=self.name)
        self.relay = Relay(port)

    def put(self, folder, name):
        for path in filter(Path.is_file, folder.rglob("*")):
            self.client.put_object(Bucket=self.name, Key=f"{name}/{path.relative_to(folder)}", Body=path.read_bytes())
        return f"{self.url}/{name}"


def s3_client(port, service="s3"):
    key, secret, region = KEYS.values()
    keys = {"aws_access_key_id": key, "aws_secret_access_key": secret}
    config = Config(retries={"max_attempts": 0})
    return boto3.client(service, region, endpoint_url=f"http://127.0.0.1:{port}", config=config, **keys)


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    port = free_port()
    with started(["moto_server", "-H", "127.0.0.1", "-p", port], tmp_path_factory.mktemp("moto") / "log"):
        wait_until(lambda: is_listening(port))
        yield port


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with running_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


@contextmanager
def running_seaweedfs(folder):
    assert shutil.which("weed"), "this needs SeaweedFS: micromamba install -c conda-forge seaweedfs"
    ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))

    def is_ready():
        with suppress(Exception):
            client = s3_client(ports["s3.port"])
            client.create_bucket(Bucket=(name := f"ready-{uuid.uuid4().hex[:8]}"))
            return client.put_object(Bucket=name, Key="ready", Body=b"ready")

    with started(
        command(folder, ports),
        folder / "log",
        cwd=folder,
        env=KEYS | {"PATH": str(Path(shutil.which("weed")).parent)},
    ):
        wait_until(is_ready)
        yield ports["s3.port"]


def forget_s3_client():
    S3.clear_instance_cache()


def _bucket(request, monkeypatch):
    bucket = Bucket(request.getfixturevalue(request.param))
    for name, value in (KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{bucket.relay.port}"}).items():
        monkeypatch.setenv(name, value)
    forget_s3_client()
    request.addfinalizer(bucket.relay.cut)
    return bucket


SEAWEEDFS = pytest.param("seaweedfs", marks=pytest.mark.slow)
SERVERS = ["moto", SEAWEEDFS]


@pytest.fixture(params=SERVERS)
def bucket(request, monkeypatch):
    return _bucket(request, monkeypatch)


@pytest.fixture(params=["disk", pytest.param("moto", marks=pytest.mark.slow), SEAWEEDFS])
def place(request, monkeypatch, tmp_path):
    return Disk(tmp_path / "place") if request.param == "disk" else _bucket(request, monkeypatch)
