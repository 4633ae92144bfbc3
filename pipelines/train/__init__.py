"""Training on Ray Train, tracked and registered in MLflow."""
