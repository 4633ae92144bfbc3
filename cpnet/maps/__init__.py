"""Density maps and their geometry: targets, head positions, regions, zones, similarity and drawing."""
