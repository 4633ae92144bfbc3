"""Models in MLflow: tracking, the registry and serving, evaluation and promotion."""
