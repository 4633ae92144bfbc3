#!/usr/bin/env python3
"""ray job submit -- jobs/prepare.py s3://data/raw --out s3://data/prepared"""

from pipelines.cli import learning, run_job

if __name__ == "__main__":
    run_job(learning.prepare)
