"""Picks a few frames from an archive for a person to look at: to label, or to check zones on."""
