"""A store as companies run it: TLS with a private CA, the least policy, and a profile's changing keys."""

import re
import shutil
import ssl
import sys
import time

import pytest
import trustme
from pyarrow.fs import FSSpecHandler, PyFileSystem

from pipelines import storage
from pipelines.results.table import CountsTable
from tests.support.data import REPOSITORY
from tests.support.footage import crowd_frames, write_photo, write_video
from tests.support.gateway import Gateway
from tests.support.processes import free_port, started, wait_until
from tests.support.s3 import KEYS, forget_s3_client, s3_client

pytestmark = pytest.mark.slow
KEY_EVERY_S, KEY_LASTS_S, OUTAGE_S = 5, 25, 120
# botocore renews keys from 15 minutes before their stated end.
ISSUER = """
import datetime, json, time
number = int((time.time() - {began}) // {every})
ends = datetime.datetime.fromtimestamp({began} + (number + 1) * {every} + 900, datetime.UTC)
print(json.dumps({keys}[number] | dict(Version=1, Expiration=ends.isoformat())))
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    frames = crowd_frames(lambda second: second % 40, (320, 240))
    write_video(root / "gate/a.mp4", 200, 1, draw=frames, created="2025-01-10T08:00:00Z")
    for number in range(100):
        write_photo(root / f"hall/{number}.jpg", number % 40, (320, 240 + number))
    return root


@pytest.fixture(scope="module")
def store(tmp_path_factory, archive):
    """MinIO's port, and a series of keys that it has issued under the policy."""
    assert shutil.which("minio"), "the slow tests need MinIO: micromamba install -c conda-forge minio-server"
    (policy,) = re.findall(r"```json\n(.*?)```", (REPOSITORY / "docs/operations.md").read_text(), re.DOTALL)
    folder, port, (user, password, _) = tmp_path_factory.mktemp("minio"), free_port(), KEYS.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [shutil.which("minio"), "server", f"--address=127.0.0.1:{port}", folder / "data"]
    with started(command, folder / "log", env=settings | {"HOME": str(folder)}):
        wait_until(lambda: "API: " in (folder / "log").read_text())
        (client := s3_client(port)).create_bucket(Bucket="cctv")
        for path in archive.rglob("*.*"):
            client.put_object(Bucket="cctv", Key=f"archive/{path.relative_to(archive)}", Body=path.read_bytes())
        client.put_object(Bucket="cctv", Key="private/plans", Body=b"?")
        sts, role = s3_client(port, "sts"), {"RoleArn": "arn:minio:iam:::role/counter", "RoleSessionName": "night"}
        yield port, [sts.assume_role(**role, Policy=policy)["Credentials"] | {"Expiration": 0} for _ in range(120)]


@pytest.fixture
def gateway(store, tmp_path, monkeypatch):
    port, keys = store
    authority, tls, began = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), time.time()
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (tmp_path / "ca.pem").write_bytes(trustme.CA().cert_pem.bytes() + authority.cert_pem.bytes())
    (tmp_path / "issuer.py").write_text(ISSUER.format(began=began, every=KEY_EVERY_S, keys=keys))
    ends = {key["AccessKeyId"]: began + number * KEY_EVERY_S + KEY_LASTS_S for number, key in enumerate(keys)}
    with Gateway(port, tls) as gateway:
        gateway.has_expired = lambda key: time.time() > ends[key]
        profile = {"endpoint_url": gateway.url, "ca_bundle": tmp_path / "ca.pem", "region": "us-east-1"}
        profile["credential_process"] = f"{sys.executable} {tmp_path}/issuer.py"
        (tmp_path / "config").write_text("[profile site]\n" + "".join(f"{k} = {v}\n" for k, v in profile.items()))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "site")
        forget_s3_client()
        yield gateway


def comparable(rows):
    return {(*row["source"].split("/")[-2:], row["offset_s"]): (row["status"], row["count"]) for row in rows}


def test_a_count_outlives_throttling_an_outage_a_lost_answer_and_its_keys(gateway, archive, run, toy_model, tmp_path):
    options = ["--every=1s", "--model", toy_model, "--engine=local"]
    commits = []

    def loses_answer(method, path):
        if is_commit := method == "PUT" and re.search(r"_delta_log/\d+\.json", path):
            commits.append(path)
        return is_commit and len(commits) in (1, 3)

    gateway.throttled_share, gateway.loses_answer = 0.2, loses_answer
    command = ["cpnet", "count", "s3://cctv/archive", "--out=s3://cctv/counts", *options]
    with started([*command, "--commit-every=0.3s", "--decode-timeout=20s"], log := tmp_path / "log") as process:
        wait_until(lambda: len(commits) > 4 or process.poll() is not None)
        gateway.is_down = True
        time.sleep(OUTAGE_S)
        assert process.poll() is None, log.read_text()
        gateway.is_down = False
        assert process.wait(300) == 0, log.read_text()
    assert gateway.statuses.count(503) > 20
    assert len(gateway.keys) > 3
    gateway.throttled_share = 0
    rows = run("results", "s3://cctv/counts", "--json").rows
    assert len(rows) == 300
    assert comparable(rows) == comparable(run("count", archive, *options, "--json").rows)


def test_the_policy_allows_nothing_else_and_a_refusal_names_the_rights(gateway, run, toy_model):
    with pytest.raises(PermissionError):
        storage.read_if_there("s3://cctv/private/plans")
    with pytest.raises(PermissionError):
        storage.filesystem("s3://cctv").call_s3("head_bucket", Bucket="cctv")
    refused = run("count", "s3://cctv/archive", "--out=s3://cctv/archive/counts", "--model", toy_model)
    assert (refused.status, "s3:PutObject" in refused.err, "conditional" in refused.err) == (2, True, False)
    assert not CountsTable.open("s3://cctv/archive/counts")


def test_ray_trains_folders_need_no_right_to_the_bucket(gateway):
    PyFileSystem(FSSpecHandler(storage.filesystem("s3://cctv"))).create_dir("cctv/counts/checkpoints")
    assert 403 not in gateway.statuses
    assert storage.filesystem("s3://cctv").exists("s3://cctv/archive")


def test_a_certificate_that_is_not_trusted_is_not_waited_for(gateway, run, toy_model, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    refused = run("count", "s3://cctv/archive", "--model", toy_model)
    assert (refused.status, "CERTIFICATE_VERIFY_FAILED" in refused.err, "is tried" in refused.err) == (1, True, False)
