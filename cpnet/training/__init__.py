"""Trains a network, with neither Ray nor MLflow: recipes, crops and their augmentation, losses and the loop."""
