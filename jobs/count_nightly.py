#!/usr/bin/env python3
"""ray job submit -- jobs/count_nightly.py s3://footage --out s3://counts --model models:/cpnet@champion"""

from pipelines.cli import counting, run_job

if __name__ == "__main__":
    run_job(counting.count, obj=counting.NIGHTLY, default_map={"settle": "10m"})
