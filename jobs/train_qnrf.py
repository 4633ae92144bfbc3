#!/usr/bin/env python3
"""ray job submit -- jobs/train_qnrf.py --data /data/UCF-QNRF"""

from pipelines.cli import learning, run_job

if __name__ == "__main__":
    run_job(learning.train_qnrf)
