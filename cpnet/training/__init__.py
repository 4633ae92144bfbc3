"""Recipes, samples, checkpoints and the one training loop."""
