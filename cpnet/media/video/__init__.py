"""Frames from recordings, by presentation time. Times are whole microseconds after the first frame."""

SECOND = 1_000_000
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".asf", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob", ".dav", ".h264", ".264", ".h265", ".265", ".hevc"),
)
