"""The account of a run, in which every file appears once."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from cpnet import LARGE_MODEL

log = logging.getLogger(__name__)
EXAMPLES = 5
OUTSIDE_WINDOW = "outside --since and --until"
NO_SLOT = "holding no sampling slot"
NO_FOOTAGE = "archives without footage"


@dataclass
class Files:
    """What became of the files. The others add up to `total`."""

    total: int = 0
    counted: int = 0
    partial: int = 0
    failed: int = 0
    unchanged: int = 0
    deferred: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)


@dataclass
class Frames:
    """The frames that were counted, and the sampling slots that got no row."""

    counted: int = 0
    flagged: Counter[str] = field(default_factory=Counter)
    overlapping: int = 0
    paused_slots: int = 0
    earliest: datetime | None = None


@dataclass
class Notices:
    """Tallies of what the user may want to mend."""

    non_footage_in_archives: Counter[str] = field(default_factory=Counter)
    cameras_without_files: list[str] = field(default_factory=list)
    cameras_without_frames: list[str] = field(default_factory=list)
    expired_pictures: int = 0
    pruned_folders: int = 0
    followed: int = 0
    renamed: int = 0
    without_heatmaps: int = 0
    outdated: int = 0
    failed_earlier: int = 0
    unmatched: int = 0
    zone_assumed: int = 0


@dataclass
class Calibrated:
    """How far the counted cameras can be trusted."""

    counted: set[str] = field(default_factory=set)
    checked: dict[str | None, str] = field(default_factory=dict)
    """Each checked camera's remaining error."""
    disputed: dict[str | None, str] = field(default_factory=dict)
    """Unchecked cameras that the large model counts very differently."""
    learnt: list[str] = field(default_factory=list)
    untaught: str | None = None
    """Why they were learnt without the large model."""
    refused: dict[str, str] = field(default_factory=dict)
    fixtures: dict[str, float] = field(default_factory=dict)
    """The people that each newly learnt camera no longer counts."""
    moved: set[str] = field(default_factory=set)
    resized: set[str] = field(default_factory=set)

    def lines(self) -> Iterator[str]:
        """Describe it for a person."""
        if self.learnt:
            yield f"Calibrated: {', '.join(self.learnt)}"
        if fixtures := ", ".join(f"{people:.1f} on {camera}" for camera, people in self.fixtures.items()):
            yield f"People that never move, and are no longer counted: {fixtures}. The report shows them."
        if self.untaught:
            yield f"Calibrated without {LARGE_MODEL}: {self.untaught}"
        for camera, cause in self.refused.items():
            yield f"Not calibrated: {camera}, as {cause}"
        if moved := ", ".join(sorted(filter(None, self.moved))):
            yield f"Moved, zoomed or covered: {moved}. If that is to stay, redraw the zones and run `cpnet calibrate`."
        if resized := ", ".join(sorted(filter(None, self.resized))):
            yield (
                f"Frames of another size than was learnt get no scale, correction or interval: {resized}. "
                "If that is to stay, run `cpnet calibrate` with a --since after the change."
            )
        for camera in sorted(self.counted):
            if camera in self.checked:
                yield f"Camera {camera}: {self.checked[camera]}"
            elif camera in self.disputed:
                yield f"Camera {camera}: {self.disputed[camera]}. Check it, or count it with that model."
        if unchecked := ", ".join(sorted(camera for camera in self.counted if camera not in self.checked)):
            yield f"Cameras that were never checked, so their error is unknown: {unchecked}. See `cpnet check`."


@dataclass
class Summary:
    """What a count did."""

    model: str = ""
    files: Files = field(default_factory=Files)
    frames: Frames = field(default_factory=Frames)
    notices: Notices = field(default_factory=Notices)
    calibration: Calibrated = field(default_factory=Calibrated)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """The first few sources that failed, with their causes."""
    cameras: set[str] = field(default_factory=set)
    """Those that the listed files belong to."""

    def note_failure(self, source: str, cause: str) -> None:
        """Log a failure, and keep it if it is among the first."""
        log.debug("Failed: %s: %s", source, cause)
        if len(self.failures) < EXAMPLES:
            self.failures.append((source, cause))

    def totals(self) -> dict[str, int]:
        """Return the numbers of files by outcome, and of frames."""
        outcomes = vars(self.files) | {"passed_over": self.files.passed_over.total(), "frames": self.frames.counted}
        return {"files": outcomes.pop("total"), **outcomes}

    def lines(self) -> Iterator[str]:
        """Describe the run for a person: the totals, and then the notices."""
        yield (
            "{files:,} files: {counted:,} counted, {partial:,} partial, {failed:,} failed, {unchanged:,} unchanged, "
            "{deferred:,} deferred, {passed_over:,} passed over. {frames:,} frames counted."
        ).format(**self.totals())
        yield from self.notice_lines()
        yield from self.calibration.lines()

    def notice_lines(self) -> Iterator[str]:
        """Describe what was passed over, flagged or failed."""
        frames, notices = self.frames, self.notices
        for title, tally in (
            ("Passed over", self.files.passed_over),
            ("Passed over inside archives", notices.non_footage_in_archives),
            ("Flagged frames", frames.flagged),
        ):
            if tally:
                yield f"{title}: {', '.join(f'{number:,} {label}' for label, number in tally.most_common())}"
        for source, cause in self.failures:
            yield f"Failed: {source}: {cause}"
        if notices.cameras_without_files:
            yield f"Notice: the cameras file names cameras without files: {', '.join(notices.cameras_without_files)}"
        if notices.cameras_without_frames:
            yield f"Notice: these cameras gave no new frame: {', '.join(notices.cameras_without_frames)}"
        for number, notice in (
            (notices.expired_pictures, "kept pictures had reached their age, and were deleted."),
            (frames.paused_slots, "sampling slots fall in pauses of their recordings, and have no row."),
            (notices.pruned_folders, "dated folders lie outside --since and --until and were not listed."),
            (notices.followed, "files were counted under another path; their rows have followed them."),
            (
                notices.renamed,
                "pictures and videos were counted under another camera or none; their rows have its name now.",
            ),
            (notices.without_heatmaps, "unchanged files get no heatmap; to draw theirs, count them without --out."),
            (notices.outdated, "files were counted with another model or other settings; --recount counts them again."),
            (notices.failed_earlier, "unchanged files had failures in an earlier run; --recount tries them again."),
            (frames.overlapping, "frames were left out, as another file of their camera has those moments."),
            (notices.unmatched, "files fit no path template; their camera and time come from the folder and the file."),
            (notices.zone_assumed, "files state a time without a zone, read as UTC; set `timezone` in a cameras file."),
        ):
            if number:
                yield f"Notice: {number:,} {notice}"
