"""What a file is, by its name. Anything that is none of these is not footage."""

from enum import StrEnum

from cpnet.media import pictures, video
from pipelines import storage


class Kind(StrEnum):
    """The kinds of footage."""

    STILL = "still"
    VIDEO = "video"
    ARCHIVE = "archive"
    UNSUPPORTED = "unsupported"


REMEDIES = {
    **dict.fromkeys(
        (".heic", ".heif", ".jxl", ".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2"),
        "this picture format is not supported; convert it to JPEG",
    ),
    **dict.fromkeys(
        (".g64", ".g64x", ".blk", ".sec", ".cva", ".n3r", ".irf", ".arv", ".ave", ".bvr", ".ubv", ".mjpg", ".mjpeg"),
        "this recorder format is not supported; export it as MP4 with the recorder's own player",
    ),
    **dict.fromkeys((".rar", ".7z"), "this archive format is not supported; unpack it, or use zip or tar"),
}
KINDS = {
    **dict.fromkeys(pictures.SUFFIXES, Kind.STILL),
    **dict.fromkeys(video.SUFFIXES, Kind.VIDEO),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tzst"), Kind.ARCHIVE),
    **dict.fromkeys((".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"), Kind.ARCHIVE),
    **dict.fromkeys(REMEDIES, Kind.UNSUPPORTED),
}


def extension(path: str) -> str:
    """Return a path's extension in lower case, with the `.tar` before it if there is one."""
    stem, dot, last = path.rpartition("/")[2].lower().rpartition(".")
    return ".tar" * stem.endswith(".tar") + dot + last if dot else ""


def kind_of(path: str) -> Kind | None:
    """Tell a file's kind by its extension; None if it is not footage."""
    return KINDS.get(extension(path))


def non_footage_label(relative_path: str) -> str | None:
    """Return what to tally a file under if it is not footage, else None."""
    if not kind_of(relative_path):
        return extension(relative_path) or "no extension"
    return f"hidden {extension(relative_path)}" if storage.is_hidden(relative_path) else None
