"""Decodes pictures and video into upright RGB pixels, reads their times, and flags frames that show nothing."""
