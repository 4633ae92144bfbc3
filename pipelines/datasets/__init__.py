"""Labelled data on storage: finding it, checking it, and keeping it as Parquet. Also generated data."""
