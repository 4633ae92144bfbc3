#!/usr/bin/env python3
"""ray job submit -- jobs/promote.py models:/cpnet/2 --data s3://data/held-out"""

from pipelines.cli import learning, run_job

if __name__ == "__main__":
    run_job(learning.promote)
