"""The S3 client. It waits out throttling and outages, and needs no right beyond its own prefixes."""

import logging
import random
import time
from collections.abc import Callable
from typing import Any

from aiobotocore.session import AioSession
from botocore.exceptions import ConnectionError as Unreachable
from botocore.exceptions import HTTPClientError, SSLError
from fsspec.asyn import sync, sync_wrapper
from s3fs import S3FileSystem

from cpnet.errors import describe
from cpnet.settings import seconds_from

log = logging.getLogger(__name__)
PATIENCE_S, NOTICE_AFTER_S = 300, 10
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 10
PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
PASSING_CODES = {"RequestTimeout", "InternalError", "SlowDown"}


def patience_s() -> float:
    """Return how long requests are repeated while S3 fails."""
    return seconds_from("CPNET_S3_WAIT", PATIENCE_S)


class Patience:
    """Decides whether botocore repeats a request.

    Its own modes count attempts, or give up once a quota is spent, and so cannot last a stated time.
    """

    def __init__(self) -> None:
        self.on_wait: Callable[[], None] = lambda: None
        self._failing_since: float | None = None
        self._has_said = False

    def pause_s(
        self, *, response: Any, caught_exception: Exception | None, attempts: int, request_dict: Any, **_: Any
    ) -> float | None:
        """Return the time to wait before the next attempt, or None if there is none."""
        if not (cause := _passing_fault(response, caught_exception)):
            self._failing_since, self._has_said = None, False
            return None
        # One outage is waited for once, however many requests meet it.
        self._failing_since = self._failing_since or time.monotonic()
        waited_s = time.monotonic() - request_dict["context"].setdefault("failing_since", self._failing_since)
        if waited_s >= patience_s():
            return None
        if waited_s > NOTICE_AFTER_S and not self._has_said:
            self._has_said = True
            log.warning(f"Notice: S3 is failing, and is tried for up to {patience_s():g} s: {cause}")
        self.on_wait()
        return random.uniform(0.5, 1) * min(FIRST_PAUSE_S * 2.0 ** (attempts - 1), LONGEST_PAUSE_S)


def _passing_fault(response: Any, error: Exception | None) -> str | None:
    if error:
        is_passing = isinstance(error, Unreachable | HTTPClientError) and not _is_untrusted(error)
        return describe(error) if is_passing else None
    status, code = response[0].status_code, response[1].get("Error", {}).get("Code")
    return f"HTTP {status} {code}" if status in PASSING_STATUSES or code in PASSING_CODES else None


def _is_untrusted(error: Exception) -> bool:
    return isinstance(error, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error)


class S3(S3FileSystem):  # type: ignore[misc]
    """s3fs, as cpnet needs it. There is one instance in each process."""

    retries = 3  # For an answer that breaks off. Each attempt has Patience behind it.

    def __init__(self) -> None:
        self.patience, session = Patience(), AioSession()
        session.register("needs-retry.s3", self.patience.pause_s)
        # With its listings cached, it would deny that a new object exists.
        super().__init__(
            session=session, use_listings_cache=False, config_kwargs={"retries": {"total_max_attempts": 1}}
        )

    def credentials(self) -> Any:
        """Return the keys that sign its requests now. botocore renews them ten minutes or more before they expire."""

        async def current() -> Any:
            return await (await self.session.get_credentials()).get_frozen_credentials()

        return sync(self.loop, current)

    async def _cat_file(self, path: str, **options: Any) -> bytes:
        # To fetch in parts, s3fs would first ask for the size, which doubles the wait for a picture.
        return await super()._cat_file(path, **options | {"max_concurrency": 1})  # type: ignore[no-any-return]

    async def _mkdir(self, path: str, **options: Any) -> None:
        # S3 has no folders. s3fs would make sure of the bucket, which a role with only a prefix may not.
        if not self.split_path(path)[1]:
            await super()._mkdir(path, **options)

    mkdir = sync_wrapper(_mkdir)

    async def _info(self, path: str, *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            return await super()._info(path, *arguments, **options)  # type: ignore[no-any-return]
        except PermissionError:
            # The rights to `folder/*` do not cover asking whether `folder` is a file.
            bucket, key, _ = self.split_path(path)
            if not (await self._call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key}/", MaxKeys=1)).get("Contents"):
                raise
            return {"name": f"{bucket}/{key}", "type": "directory", "size": 0}
