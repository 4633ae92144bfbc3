"""A bulk count's MLflow run. It is written when the count ends, so MLflow can never hold up or lose a count."""

import os
import time

from cpnet.errors import describe
from pipelines.count.job import Job
from pipelines.count.summary import Summary
from pipelines.progress import say

EXPERIMENT = "cpnet-count"
MAX_PARAMETER_CHARACTERS = 5000


def record(job: Job, summary: Summary, started_s: float, finished: bool) -> None:
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
    parameters = {
        "model": job.model.name,
        "sources": " ".join(job.sources)[:MAX_PARAMETER_CHARACTERS],
        "out": job.out,
        "every_s": job.cameras.default.every.total_seconds(),
        "exact": job.exact,
        "recount": job.recount,
        "since": job.window.since,
        "until": job.window.until,
    }
    now_s = time.time()
    metrics = summary.totals() | {"seconds": now_s - started_s}
    try:
        from mlflow.entities import Metric, Param

        from pipelines import tracking

        run_id = tracking.start_run(EXPERIMENT, started_s)
        tracker = tracking.client()
        tracker.log_batch(
            run_id,
            [Metric(name, value, int(now_s * 1000), 0) for name, value in metrics.items()],
            [Param(name, str(value)) for name, value in parameters.items()],
        )
        tracker.log_text(run_id, "\n".join(summary.lines()), "summary.txt")
        tracker.set_terminated(run_id, "FINISHED" if finished else "FAILED")
    except Exception as error:
        say(f"Notice: the counts are saved, but MLflow could not record this run: {describe(error)}")
