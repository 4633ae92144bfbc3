"""Reads labelled data, as benchmarks publish it and labelling tools export it, and scores counts against it."""
