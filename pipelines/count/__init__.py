"""Counts an archive into a table, exactly once: plan, split, decode, infer, commit."""
