#!/usr/bin/env python3
"""ray job submit -- jobs/evaluate.py s3://data/prepared --model models:/cpnet/1"""

from pipelines.cli import learning, run_job

if __name__ == "__main__":
    run_job(learning.evaluate)
