"""What a count leaves beside its rows: an MLflow run and a log. Both are written last, so neither can cost a count."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import cpnet
from cpnet.errors import UsageError, describe
from cpnet.files import Location, read_bytes
from pipelines import storage
from pipelines.count.job import Job
from pipelines.count.summary import Summary
from pipelines.logs import logging_to
from pipelines.models import tracking
from pipelines.results.table import LOGS_FOLDER, CountsTable, results_folder

log = logging.getLogger(__name__)
EXPERIMENT = "cpnet-count"
MAX_PARAMETER_CHARACTERS = 5000


@contextmanager
def recorded(job: Job) -> Iterator[Summary]:
    """Yield a summary to fill in, and then record it in MLflow, unless the count stored nothing or a single photo."""
    summary, started_s = Summary(job.model.name), time.time()
    try:
        yield summary
    except Exception as error:
        if job.output.folder and not isinstance(error, UsageError):
            _record(job, summary, started_s, "FAILED")
        raise
    for line in summary.lines():
        log.debug(line)
    if job.output.folder and (summary.files.total > 1 or summary.frames.counted > 1 or job.execution.nightly):
        _record(job, summary, started_s, "FINISHED")


def _record(job: Job, summary: Summary, started_s: float, status: str) -> None:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
    footage = job.footage
    parameters = {
        "model": job.model.name,
        "sources": " ".join(footage.sources)[:MAX_PARAMETER_CHARACTERS],
        "out": job.output.folder,
        "every_s": footage.cameras.default.every.total_seconds(),
        "exact": job.model.exact,
        "recount": job.output.recount,
        **vars(footage.window),
    }
    metrics = tracking.points(summary.totals() | {"seconds": time.time() - started_s})
    try:
        tracking.log_batch(run_id := tracking.start_run(EXPERIMENT, started_s), metrics, parameters)
        tracking.client().log_text(run_id, "\n".join(summary.lines()), "summary.txt")
        tracking.client().set_terminated(run_id, status)
    except Exception as error:
        log.warning("Notice: the counts are saved, but MLflow could not record this run: %s", describe(error))


@contextmanager
def kept_log(folder: Location) -> Iterator[None]:
    """Keep the block's whole log beside the results, however it ends, provided that `folder` has a table by then."""
    url = f"{results_folder(folder)}/{LOGS_FOLDER}/{datetime.now(UTC):%Y-%m-%dT%H.%M.%SZ}.log"
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file, logging_to(file, verbose=True):
        log.debug("cpnet %s", cpnet.__version__)
        try:
            yield
        except BaseException as error:
            log.debug("Did not finish: %s", describe(error))
            raise
        finally:
            try:
                if CountsTable.open(folder):
                    storage.write(url, read_bytes(file.name))
            except Exception as error:
                log.warning("Notice: this run's log could not be saved: %s", describe(error))
