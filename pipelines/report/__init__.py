"""Turns results into findings, and those into an HTML page, CSV and JSON."""
