"""Frames from recordings, by presentation time. Times are whole microseconds after the first frame."""

from datetime import timedelta
from typing import NamedTuple

SECOND = 1_000_000
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
)


class Known(NamedTuple):
    """What is known of a recording from outside it."""

    frame_rate: float | None = None
    """Only a raw stream, which has no timestamps, takes it."""
    pixel_aspect: float | None = None
    length: timedelta | None = None
