#!/usr/bin/env python3
"""ray job submit -- jobs/train.py s3://data/prepared --checkpoints s3://data/checkpoints"""

from pipelines.cli import learning, run_job

if __name__ == "__main__":
    run_job(learning.train)
