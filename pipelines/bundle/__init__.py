"""Trains the bundled models from public data, without Ray or MLflow."""
