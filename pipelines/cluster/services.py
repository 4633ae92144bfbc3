"""What infra/compose.yaml runs, as local processes on loopback."""

import importlib.util
import json
import logging
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from cpnet.errors import CpnetError, UsageError
from cpnet.runtime.hardware import cores
from pipelines import storage
from pipelines.cluster import seaweedfs
from pipelines.cluster.connection import loopback_interface, without_cloud_probes
from pipelines.cluster.environment import QUIET_DEFAULTS
from pipelines.cluster.seaweedfs import HOST

log = logging.getLogger(__name__)
BUCKET = "cpnet"
SETTINGS = "settings.json"
START_TIMEOUT_S, STOP_TIMEOUT_S = 180, 20
PORTS = [*seaweedfs.PORTS, "postgres", "mlflow", "ray", "dashboard"]
INHERITED = ("AWS_", "MLFLOW_", "RAY_", "CPNET_", "PG", "WEED_")
# Without the cache, each request pays for a slow hash of the password.
LOGIN = """[mlflow]
admin_username = admin
default_permission = READ
database_uri = {database}
auth_cache_ttl_seconds = 60
"""


def serve(folder: Path, workers: int) -> None:
    """Run the services, with their data in `folder`, until Ctrl-C."""
    if missing := [program for program in ("weed", "initdb", "postgres") if not shutil.which(program)]:
        raise UsageError(f"{' and '.join(missing)} must be on the PATH; install seaweedfs and postgresql (conda-forge)")
    if not all(map(importlib.util.find_spec, ("psycopg2", "flask_wtf"))):
        raise UsageError("MLflow needs a PostgreSQL driver and its login: pip install psycopg2-binary 'mlflow[auth]'")
    if folder.exists() and not (folder / SETTINGS).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use; give the services a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"the services of {folder} are already running") from None
    with lock, ExitStack() as stack, suppress(KeyboardInterrupt):
        services = _Services(folder, stack)
        services.start(workers)
        print(f"Ready. In another shell: . {shlex.quote(str(folder / 'env'))}", flush=True)
        services.watch()


def free_ports(count: int) -> list[int]:
    """Find so many different free ports on loopback."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def node_command(stack: ExitStack, *role: str) -> list[str]:
    """Return the command for a Ray node, with its own ports and folder: nodes would delete each other's files."""
    (agent,) = free_ports(1)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True))
    own = [
        f"--temp-dir={folder}",
        f"--dashboard-agent-listen-port={agent}",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    return [
        sys.executable,
        "-m",
        "pipelines.cluster.loopback_node",
        "--block",
        f"--node-ip-address={HOST}",
        *own,
        *role,
    ]


class _Services:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        # Stored runs and volumes name their servers' addresses, so the ports are kept too.
        kept = folder / SETTINGS
        ports, known = json.loads(kept.read_text()) if kept.exists() else ({}, {})
        self._ports: dict[str, int] = ports or dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self._secrets = {name: secrets.token_hex(24) for name in ("s3", "postgres", "ray", "mlflow")} | known
        storage.write(str(kept), json.dumps([self._ports, self._secrets]).encode())
        (folder / ".gitignore").write_text("*\n")  # Keeps the keys out of Git, and out of a job's --working-dir.
        self._settings = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "cpnet",
            "AWS_SECRET_ACCESS_KEY": self._secrets["s3"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "MLFLOW_TRACKING_URI": f"http://{HOST}:{self._ports['mlflow']}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": self._secrets["mlflow"],
            "CPNET_CHECKPOINTS": f"s3://{BUCKET}/checkpoints",
            "RAY_ADDRESS": f"{HOST}:{self._ports['ray']}",
            "RAY_API_SERVER_ADDRESS": f"http://{HOST}:{self._ports['dashboard']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._secrets["ray"],
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": loopback_interface(),
            "NCCL_SOCKET_IFNAME": loopback_interface(),
        }

    def start(self, workers: int) -> None:
        ports = self._ports
        if taken := [port for port in ports.values() if _is_listening(port)]:
            raise UsageError(f"port {taken[0]}, which {self._folder / SETTINGS} names, is in use")
        (volumes := self._folder / "s3").mkdir(exist_ok=True)
        self._spawn("seaweedfs", seaweedfs.command(volumes, ports), **seaweedfs.locks(self._folder))
        head = [f"--port={ports['ray']}", f"--dashboard-port={ports['dashboard']}", f"--dashboard-host={HOST}"]
        client = f"--ray-client-server-port={free_ports(1)[0]}"
        self._spawn("ray-head", node_command(self._stack, "--head", "--num-cpus=0", "--num-gpus=0", client, *head))
        self._start_mlflow(self._start_postgres())
        self._wait("ray-head", lambda: "Ray runtime started" in self._log("ray-head").read_text())
        for number in range(workers):
            # The first node has the GPUs, as each would otherwise claim them all.
            share = [f"--num-cpus={max(1, cores() // workers)}", *["--num-gpus=0"] * bool(number)]
            self._spawn(
                name := f"ray-worker-{number}", node_command(self._stack, f"--address={HOST}:{ports['ray']}", *share)
            )
            self._wait(name, lambda: "Ray runtime started" in self._log(name).read_text())
        self._wait("seaweedfs", self._has_bucket)
        self._wait("mlflow", lambda: _is_listening(ports["mlflow"]))
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in self._settings.items()]
        (self._folder / "env").write_text("".join(["unset AWS_PROFILE AWS_SESSION_TOKEN\n", *exports]))

    def watch(self) -> None:
        while True:
            for name, process in list(self._running.items()):
                if process.poll() is not None:
                    if not name.startswith("ray-worker"):
                        raise CpnetError(f"{name} stopped; see {self._log(name)}")
                    log.warning(f"{name} stopped, and the others go on; see {self._log(name)}")
                    del self._running[name]
            time.sleep(1)

    def _start_postgres(self) -> str:
        data, port, password = self._folder / "postgres", self._ports["postgres"], self._secrets["postgres"]
        # PostgreSQL refuses to run as root, so root gives it a user namespace in which it is somebody else.
        as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
        if not (data / "PG_VERSION").exists():
            (file := self._folder / "password").write_text(password)
            create = ["initdb", f"--pgdata={data}", "--username=mlflow", "--auth=scram-sha-256", f"--pwfile={file}"]
            self._spawn("initdb", [*as_user, *create, "--encoding=UTF8", "--no-locale"])
            if self._running.pop("initdb").wait():
                raise CpnetError(f"initdb failed; see {self._log('initdb')}")
            file.unlink()
        self._spawn("postgres", [*as_user, "postgres", "-D", str(data), "-h", HOST, "-p", str(port), "-k", ""])
        self._wait("postgres", lambda: "ready to accept connections" in self._log("postgres").read_text())
        return f"postgresql+psycopg2://mlflow@{HOST}:{port}/postgres"

    def _start_mlflow(self, database: str) -> None:
        stores = [f"--backend-store-uri={database}", f"--artifacts-destination=s3://{BUCKET}/mlflow"]
        address = [f"--host={HOST}", f"--port={self._ports['mlflow']}", "--workers=1"]
        (login := self._folder / "login.ini").write_text(LOGIN.format(database=database))
        own = {
            "PGPASSWORD": self._secrets["postgres"],
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_AUTH_CONFIG_PATH": str(login),
            "MLFLOW_AUTH_ADMIN_PASSWORD": self._secrets["mlflow"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(24),
        }
        self._spawn("mlflow", ["mlflow", "server", "--app-name=basic-auth", *stores, *address], **own)

    def _has_bucket(self) -> bool:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        key, secret, region, endpoint = (
            self._settings[f"AWS_{name}"]
            for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "DEFAULT_REGION", "ENDPOINT_URL")
        )
        session = boto3.Session(key, secret, region_name=region)
        client = session.client("s3", endpoint_url=endpoint, config=Config(retries={"max_attempts": 0}))
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return bool(client.put_object(Bucket=BUCKET, Key=".ready", Body=b"ready"))
        return False

    def _log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def _spawn(self, name: str, command: Sequence[str], **own: str) -> None:
        # Another account's S3 or MLflow settings must not reach these servers or their jobs.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(INHERITED)}
        environment = inherited | QUIET_DEFAULTS | self._settings | own
        environment |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "CPNET_HOME": str(self._folder / "home"),
            "AWS_EC2_METADATA_DISABLED": "true",
            # With its statistics off, a head still reports that they are.
            "RAY_USAGE_STATS_REPORT_URL": f"http://{HOST}:9/",
            **without_cloud_probes(self._folder),
        }
        if frozen := os.environ.get("CPNET_DINOV2"):
            environment["CPNET_DINOV2"] = str(Path(frozen).expanduser().resolve())
        del environment["RAY_ADDRESS"], environment["RAY_API_SERVER_ADDRESS"]
        self._running[name] = self._stack.enter_context(_process(command, environment, self._log(name)))

    def _wait(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not is_ready():
            if self._running[name].poll() is not None or time.monotonic() > deadline:
                raise CpnetError(f"{name} did not start; see {self._log(name)}")
            time.sleep(0.25)


@contextmanager
def _process(command: Sequence[str], environment: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """In a session of its own, so that Ctrl-C stops the services in order, and none leaves a process behind."""
    with log.open("w") as file:
        process = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True, umask=0o077
        )
    try:
        yield process
    finally:
        family = []
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_TIMEOUT_S)
            process.kill()
        for member in family:
            with suppress(psutil.Error):
                member.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
