"""Orchestration: storage, Ray, MLflow and the command line, around the science in `cpnet`."""

from pipelines.environment import silence_telemetry

# Ray and MLflow read these settings when they are imported.
silence_telemetry()
