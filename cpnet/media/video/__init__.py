"""Frames from recordings, by presentation time. Times are whole microseconds after the first frame."""

from datetime import timedelta
from typing import NamedTuple

SECOND = 1_000_000
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
)
# From these intervals on, a sample may be a key frame that is so far from its time.
LEEWAYS = {timedelta(seconds=20): 2 * SECOND, timedelta(seconds=10): SECOND, timedelta(): 0}


def leeway_for(every: timedelta) -> int:
    """Return how far a sample may be from its time: a tenth of the interval at most."""
    return next(leeway for least, leeway in LEEWAYS.items() if every >= least)


class Known(NamedTuple):
    """What is known of a recording from outside it."""

    frame_rate: float | None = None
    """Only a raw stream, which has no timestamps, takes it."""
    pixel_aspect: float | None = None
    length: timedelta | None = None
