"""Delta Lake's own client, held to the same identity and patience as the rest of cpnet's storage."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable
from functools import cache
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable
from deltalake.exceptions import DeltaError

from pipelines import storage

# Delta repeats most requests itself, but neither with renewed keys nor a commit whose answer was lost.
ATTEMPTS_ON_S3 = 3
AMAZON = re.compile(r"https://s3([.-][a-z0-9-]+)?\.amazonaws\.com")
FAILURES = (OSError, DeltaError, pa.ArrowException)


class Overtaken(Exception):
    """Another writer has taken the version that a commit was to be."""


def storage_options(url: str) -> dict[str, str]:
    """Give Delta the endpoint, keys and certificates that s3fs uses now. It would look for its own, in fewer places."""
    if storage.is_local(url):
        return {}
    from cpnet.s3 import LONGEST_PAUSE_S, patience_s

    s3 = storage.filesystem(url)
    region, keys, endpoint = _region(s3, url), s3.credentials(), s3.s3.meta.endpoint_url
    options = {
        "aws_region": region,
        "aws_access_key_id": keys.access_key,
        "aws_secret_access_key": keys.secret_key,
        "aws_session_token": keys.token,
        "certificate_path": s3.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE"),
        "max_retries": "10000",
        "retry_timeout": f"{round(1000 * patience_s())}ms",
        "max_backoff": f"{LONGEST_PAUSE_S}s",
    }
    if not AMAZON.fullmatch(endpoint):
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(endpoint.startswith("http:")).lower()}
    return {name: value for name, value in options.items() if value}


@cache
def _region(s3: Any, url: str) -> str:
    """From a listing of the table's own prefix, as a role may have no right to ask about the bucket."""
    bucket, key = url.removeprefix("s3://").split("/", 1)
    answer = s3.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key}/", MaxKeys=1)
    return str(answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or s3.s3.meta.region_name)


def repeated[T](url: str, call: Callable[[], T]) -> T:
    """Make a call of Delta's, and on S3 again if it fails before patience has run out."""
    if not storage.is_local(url):
        from cpnet.s3 import patience_s

        deadline = time.monotonic() + patience_s()
        for _ in range(ATTEMPTS_ON_S3 - 1):
            try:
                return call()
            except FAILURES:
                if time.monotonic() > deadline:
                    raise
    return call()


class Handle:
    """One version of a table, which moves on only by its own commits."""

    def __init__(self, url: str, version: int | None = None) -> None:
        self._url = url
        self._options: dict[str, str] | None = None
        self.version = version
        self.read(lambda _: None)

    @property
    def table(self) -> DeltaTable:
        """The table, opened anew if the keys have changed."""
        if (options := storage_options(self._url)) != self._options:
            self._table = DeltaTable(self._url, self.version, options)
            self._options, self.version = options, self._table.version()
        return self._table

    def read[T](self, call: Callable[[DeltaTable], T]) -> T:
        """Make a call that may be repeated."""

        def attempt() -> T:
            try:
                return call(self.table)
            except FAILURES:
                self._options = None
                raise

        return repeated(self._url, attempt)

    def commit(self, change: Callable[[DeltaTable, CommitProperties], object], repeatable: bool = True) -> None:
        """Commit `change` as the next version, exactly once, or raise Overtaken."""
        assert self.version is not None
        expected, mark = self.version + 1, uuid.uuid4().hex
        # With retries, Delta would append on top of a rival's commit, and so count its frames twice.
        properties = CommitProperties({"cpnet_commit": mark}, max_commit_retries=0)

        def once(table: DeltaTable) -> None:
            try:
                change(table, properties)
                if table.version() == expected:
                    return
                raise Overtaken
            except FAILURES:
                if not (entry := storage.read_if_there(f"{self._url}/_delta_log/{expected:020}.json")):
                    raise
            if mark not in (json.loads(line).get("commitInfo", {}).get("cpnet_commit") for line in entry.splitlines()):
                raise Overtaken
            self._options = None

        if repeatable:
            self.read(once)
        else:
            once(self.table)
        self.version = expected

    def tidy(self, change: Callable[[DeltaTable], object]) -> None:
        """Make a change that leaves the rows as they are, in any number of commits."""
        self.read(change)
        self.version = self._table.version()
