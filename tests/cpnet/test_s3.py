import time

import pytest

from cpnet.errors import UsageError
from cpnet.files import read_bytes
from cpnet.s3 import patience_s
from tests.support.gateway import Gateway
from tests.support.s3 import forget_s3_client

pytestmark = pytest.mark.parametrize("bucket", ["moto"], indirect=True)


@pytest.fixture
def gateway(bucket, monkeypatch):
    bucket.client.put_object(Bucket=bucket.name, Key="a", Body=b"content")
    with Gateway(bucket.relay.target_port) as gateway:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gateway.url)
        forget_s3_client()
        yield gateway


def test_a_file_takes_one_request_and_a_missing_one_is_not_waited_for(bucket, gateway):
    assert read_bytes(f"{bucket.url}/a") == b"content"
    with pytest.raises(FileNotFoundError):
        read_bytes(f"{bucket.url}/b")
    assert gateway.statuses == [200, 404]


def test_throttling_is_ridden_out(bucket, gateway):
    gateway.throttled_share = 0.4
    assert {read_bytes(f"{bucket.url}/a") for _ in range(10)} == {b"content"}
    assert 503 in gateway.statuses


def test_an_outage_is_waited_for_once_and_a_later_one_again(bucket, gateway, monkeypatch):
    monkeypatch.setenv("CPNET_S3_WAIT", "1")
    for _ in range(2):
        gateway.is_down, began_s = True, time.monotonic()
        with pytest.raises(Exception, match=r"onnect"):
            read_bytes(f"{bucket.url}/a")
        assert time.monotonic() - began_s >= 1
        gateway.is_down = False
        assert read_bytes(f"{bucket.url}/a") == b"content"


@pytest.mark.parametrize("text", ["5m", "-1", "nan"])
def test_a_wait_that_is_no_number_of_seconds_is_named(bucket, monkeypatch, text):
    monkeypatch.setenv("CPNET_S3_WAIT", text)
    with pytest.raises(UsageError, match="CPNET_S3_WAIT must be a number of seconds"):
        patience_s()
