"""The Delta table of counts: writing, querying, exporting and rezoning it, and the peak frames beside it."""
