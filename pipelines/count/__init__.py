"""Bulk counting: list, plan, split, decode, infer, commit."""
